// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}'
// Three coordinates become three elementwise terms.
func.func public @main(%arg0: tensor<64x3xf32>, %arg1: tensor<48x3xf32>) -> (tensor<64x48xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %arg0, dims = [0, 2] : (tensor<64x3xf32>) -> tensor<64x1x3xf32>
  %1 = stablehlo.broadcast_in_dim %arg1, dims = [1, 2] : (tensor<48x3xf32>) -> tensor<1x48x3xf32>
  %2 = stablehlo.broadcast_in_dim %0, dims = [0, 1, 2] : (tensor<64x1x3xf32>) -> tensor<64x48x3xf32>
  %3 = stablehlo.broadcast_in_dim %1, dims = [0, 1, 2] : (tensor<1x48x3xf32>) -> tensor<64x48x3xf32>
  %4 = stablehlo.subtract %2, %3 : tensor<64x48x3xf32>
  %5 = stablehlo.multiply %4, %4 : tensor<64x48x3xf32>
  %6 = stablehlo.reduce(%5 init: %cst) applies stablehlo.add across dimensions = [2] : (tensor<64x48x3xf32>, tensor<f32>) -> tensor<64x48xf32>
  return %6 : tensor<64x48xf32>
}
