// RUN: hlopass-opt %s -p 'restructure-reductions{force=true}' --target 'cpu{cores=2 jax=0.12.1}'
// An initial value of 1 would enter each partial sum.
func.func public @main(%arg0: tensor<100xf32>) -> (tensor<f32>) {
  %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
  %0 = stablehlo.negate %arg0 : tensor<100xf32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<100xf32>, tensor<f32>) -> tensor<f32>
  return %1 : tensor<f32>
}
