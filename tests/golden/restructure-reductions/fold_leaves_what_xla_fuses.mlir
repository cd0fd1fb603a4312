// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}'
// This XLA fuses a long sum of cosines by itself.
func.func public @main(%arg0: tensor<1048576xf32>) -> (tensor<f32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.cosine %arg0 : tensor<1048576xf32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<1048576xf32>, tensor<f32>) -> tensor<f32>
  return %1 : tensor<f32>
}
