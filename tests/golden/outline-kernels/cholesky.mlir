// RUN: hlopass-opt %s -p outline-kernels --target 'cpu{cores=2 jax=0.12.1}'
// Each matrix has a lane.
func.func public @main(%arg0: tensor<5000x2x2xf32>) -> (tensor<5000x2x2xf32>) {
  %0:2 = stablehlo.custom_call @lapack_spotrf_ffi(%arg0) {backend_config = "", mhlo.backend_config = {uplo = 76 : ui8}, mhlo.frontend_attributes = {num_batch_dims = "1"}, operand_layouts = [dense<[1, 2, 0]> : tensor<3xindex>], output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [0], operand_index = 0, operand_tuple_indices = []>], result_layouts = [dense<[1, 2, 0]> : tensor<3xindex>, dense<0> : tensor<1xindex>], sdy.sharding_rule = #sdy.op_sharding_rule<([i, j, k])->([i, l, m], [i]) {i=5000, j=2, k=2, l=2, m=2}, custom>} : (tensor<5000x2x2xf32>) -> (tensor<5000x2x2xf32>, tensor<5000xi32>)
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<5000xi32>
  %2 = stablehlo.compare EQ, %0#1, %1, SIGNED : (tensor<5000xi32>, tensor<5000xi32>) -> tensor<5000xi1>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0] : (tensor<5000xi1>) -> tensor<5000x1x1xi1>
  %cst = stablehlo.constant dense<0x7FC00000> : tensor<f32>
  %4 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<5000x2x2xf32>
  %5 = stablehlo.broadcast_in_dim %3, dims = [0, 1, 2] : (tensor<5000x1x1xi1>) -> tensor<5000x2x2xi1>
  %6 = stablehlo.select %5, %0#0, %4 : tensor<5000x2x2xi1>, tensor<5000x2x2xf32>
  %7 = stablehlo.iota dim = 0 : tensor<2x2xi32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %8 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<2x2xi32>
  %9 = stablehlo.add %7, %8 : tensor<2x2xi32>
  %10 = stablehlo.iota dim = 1 : tensor<2x2xi32>
  %11 = stablehlo.compare GE, %9, %10, SIGNED : (tensor<2x2xi32>, tensor<2x2xi32>) -> tensor<2x2xi1>
  %12 = stablehlo.broadcast_in_dim %11, dims = [1, 2] : (tensor<2x2xi1>) -> tensor<5000x2x2xi1>
  %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %13 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<5000x2x2xf32>
  %14 = stablehlo.select %12, %6, %13 : tensor<5000x2x2xi1>, tensor<5000x2x2xf32>
  return %14 : tensor<5000x2x2xf32>
}
