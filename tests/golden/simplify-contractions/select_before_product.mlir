// RUN: hlopass-opt %s -p simplify-contractions --target 'cpu{cores=2 jax=0.12.1}'
// Of the second product, most is used.
func.func public @main(%arg0: tensor<64x64xf32>, %arg1: tensor<64x64xf32>) -> (tensor<2x64xf32>, tensor<60x64xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %1 = stablehlo.slice %0 [0:2, 0:64] : (tensor<64x64xf32>) -> tensor<2x64xf32>
  %2 = stablehlo.dot_general %arg1, %arg0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %3 = stablehlo.slice %2 [0:60, 0:64] : (tensor<64x64xf32>) -> tensor<60x64xf32>
  return %1, %3 : tensor<2x64xf32>, tensor<60x64xf32>
}
