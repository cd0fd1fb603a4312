// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}'
// Two sums of columns share a tanh. A minimum and a maximum of so little are as fast apart.
func.func public @main(%arg0: tensor<1024x512xf32>, %arg1: tensor<524288xf32>) -> (tensor<512xf32>, tensor<512xf32>, tensor<f32>, tensor<f32>) {
  %0 = stablehlo.tanh %arg0 : tensor<1024x512xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<1024x512xf32>, tensor<f32>) -> tensor<512xf32>
  %2 = stablehlo.multiply %0, %0 : tensor<1024x512xf32>
  %3 = stablehlo.reduce(%2 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<1024x512xf32>, tensor<f32>) -> tensor<512xf32>
  %cst_0 = stablehlo.constant dense<0x7F800000> : tensor<f32>
  %4 = stablehlo.reduce(%arg1 init: %cst_0) applies stablehlo.minimum across dimensions = [0] : (tensor<524288xf32>, tensor<f32>) -> tensor<f32>
  %cst_1 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %5 = stablehlo.reduce(%arg1 init: %cst_1) applies stablehlo.maximum across dimensions = [0] : (tensor<524288xf32>, tensor<f32>) -> tensor<f32>
  return %1, %3, %4, %5 : tensor<512xf32>, tensor<512xf32>, tensor<f32>, tensor<f32>
}
