// RUN: hlopass-opt %s -p 'restructure-reductions{disable="merge-siblings"}' --target 'cpu{cores=2 jax=0.12.1}'
// The first sum is computed again, so it is not stored. The second is returned anyway.
func.func public @main(%arg0: tensor<8192x1024xf32>, %arg1: tensor<8192x1024xf32>) -> (tensor<8192xf32>, tensor<8192xf32>, tensor<8192x1024xf32>, tensor<8192xf32>) {
  %0 = stablehlo.add %arg0, %arg1 : tensor<8192x1024xf32>
  %1 = stablehlo.multiply %0, %0 : tensor<8192x1024xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %2 = stablehlo.reduce(%1 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<8192x1024xf32>, tensor<f32>) -> tensor<8192xf32>
  %3 = stablehlo.exponential %0 : tensor<8192x1024xf32>
  %4 = stablehlo.reduce(%3 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<8192x1024xf32>, tensor<f32>) -> tensor<8192xf32>
  %5 = stablehlo.subtract %arg0, %arg1 : tensor<8192x1024xf32>
  %6 = stablehlo.multiply %5, %5 : tensor<8192x1024xf32>
  %7 = stablehlo.reduce(%6 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<8192x1024xf32>, tensor<f32>) -> tensor<8192xf32>
  return %2, %4, %5, %7 : tensor<8192xf32>, tensor<8192xf32>, tensor<8192x1024xf32>, tensor<8192xf32>
}
