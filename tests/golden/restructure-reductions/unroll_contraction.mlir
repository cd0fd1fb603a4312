// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}'
// Points times a 3 x 3 matrix. Long rows are left to the matrix library.
func.func public @main(%arg0: tensor<32768x3xf32>, %arg1: tensor<3x3xf32>, %arg2: tensor<64x2xf32>) -> (tensor<32768x3xf32>, tensor<64x64xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<32768x3xf32>, tensor<3x3xf32>) -> tensor<32768x3xf32>
  %1 = stablehlo.transpose %arg2, dims = [1, 0] : (tensor<64x2xf32>) -> tensor<2x64xf32>
  %2 = stablehlo.dot_general %arg2, %1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x2xf32>, tensor<2x64xf32>) -> tensor<64x64xf32>
  return %0, %2 : tensor<32768x3xf32>, tensor<64x64xf32>
}
