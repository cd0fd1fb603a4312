// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}'
// Long rows are kept apart from the sum of their norms. Shorter ones are not worth it.
func.func public @main(%arg0: tensor<4096x256xf32>, %arg1: tensor<4096x40xf32>) -> (tensor<f32>, tensor<f32>) {
  %0 = stablehlo.multiply %arg0, %arg0 : tensor<4096x256xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<4096x256xf32>, tensor<f32>) -> tensor<4096xf32>
  %2 = stablehlo.sqrt %1 : tensor<4096xf32>
  %3 = stablehlo.reduce(%2 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<4096xf32>, tensor<f32>) -> tensor<f32>
  %4 = stablehlo.multiply %arg1, %arg1 : tensor<4096x40xf32>
  %5 = stablehlo.reduce(%4 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<4096x40xf32>, tensor<f32>) -> tensor<4096xf32>
  %6 = stablehlo.sqrt %5 : tensor<4096xf32>
  %7 = stablehlo.reduce(%6 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<4096xf32>, tensor<f32>) -> tensor<f32>
  return %3, %7 : tensor<f32>, tensor<f32>
}
