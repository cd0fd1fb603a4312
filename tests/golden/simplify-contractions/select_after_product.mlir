// RUN: hlopass-opt %s -p simplify-contractions --target 'cpu{cores=2 jax=0.12.1}'
// The second batch is too small.
func.func public @main(%arg0: tensor<64xi1>, %arg1: tensor<2xi1>, %arg2: tensor<64x64xf32>, %arg3: tensor<64x64xf32>, %arg4: tensor<64x64xf32>, %arg5: tensor<2x64xf32>) -> (tensor<64x64xf32>, tensor<2x64xf32>) {
  %0 = stablehlo.broadcast_in_dim %arg0, dims = [0] : (tensor<64xi1>) -> tensor<64x64x64xi1>
  %1 = stablehlo.broadcast_in_dim %arg2, dims = [1, 2] : (tensor<64x64xf32>) -> tensor<64x64x64xf32>
  %2 = stablehlo.broadcast_in_dim %arg3, dims = [1, 2] : (tensor<64x64xf32>) -> tensor<64x64x64xf32>
  %3 = stablehlo.select %0, %1, %2 : tensor<64x64x64xi1>, tensor<64x64x64xf32>
  %4 = stablehlo.dot_general %3, %arg4, batching_dims = [0] x [0], contracting_dims = [2] x [1], precision = [DEFAULT, DEFAULT] : (tensor<64x64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %5 = stablehlo.broadcast_in_dim %arg1, dims = [0] : (tensor<2xi1>) -> tensor<2x64x64xi1>
  %6 = stablehlo.broadcast_in_dim %arg2, dims = [1, 2] : (tensor<64x64xf32>) -> tensor<2x64x64xf32>
  %7 = stablehlo.broadcast_in_dim %arg3, dims = [1, 2] : (tensor<64x64xf32>) -> tensor<2x64x64xf32>
  %8 = stablehlo.select %5, %6, %7 : tensor<2x64x64xi1>, tensor<2x64x64xf32>
  %9 = stablehlo.dot_general %8, %arg5, batching_dims = [0] x [0], contracting_dims = [2] x [1], precision = [DEFAULT, DEFAULT] : (tensor<2x64x64xf32>, tensor<2x64xf32>) -> tensor<2x64xf32>
  return %4, %9 : tensor<64x64xf32>, tensor<2x64xf32>
}
