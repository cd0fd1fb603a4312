// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}'
// The cosines fuse into a first stage of 32, and the remainder is cut from the input.
func.func public @main(%arg0: tensor<100xf32>) -> (tensor<f32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.cosine %arg0 : tensor<100xf32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<100xf32>, tensor<f32>) -> tensor<f32>
  return %1 : tensor<f32>
}
