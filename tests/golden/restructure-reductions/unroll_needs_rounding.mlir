// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}' --numerics exact
// At `exact`, no float sum is regrouped.
func.func public @main(%arg0: tensor<4096x3xf32>) -> (tensor<4096xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.multiply %arg0, %arg0 : tensor<4096x3xf32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<4096x3xf32>, tensor<f32>) -> tensor<4096xf32>
  return %1 : tensor<4096xf32>
}
