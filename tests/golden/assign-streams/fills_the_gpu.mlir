// RUN: hlopass-opt %s -p 'assign-streams{streams=4}' --target sm_90
// The first product has a block for every multiprocessor, which leaves the second alone.
func.func public @main(%arg0: tensor<16896x2xf32>, %arg1: tensor<2x2xf32>, %arg2: tensor<8x8xf32>) -> (tensor<16896x2xf32>, tensor<8x8xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<16896x2xf32>, tensor<2x2xf32>) -> tensor<16896x2xf32>
  %1 = stablehlo.dot_general %arg2, %arg2, contracting_dims = [1] x [0] : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0, %1 : tensor<16896x2xf32>, tensor<8x8xf32>
}
