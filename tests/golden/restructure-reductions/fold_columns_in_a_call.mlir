// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}'
// The producer is in a private function, and the reduced axis leads.
func.func public @main(%arg0: tensor<512x256xf32>) -> (tensor<256xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<512x256xf32>
  %1 = stablehlo.compare GT, %arg0, %0, FLOAT : (tensor<512x256xf32>, tensor<512x256xf32>) -> tensor<512x256xi1>
  %2 = call @_where(%1, %arg0, %cst) : (tensor<512x256xi1>, tensor<512x256xf32>, tensor<f32>) -> tensor<512x256xf32>
  %3 = stablehlo.reduce(%2 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<512x256xf32>, tensor<f32>) -> tensor<256xf32>
  return %3 : tensor<256xf32>
}
func.func private @_where(%arg0: tensor<512x256xi1>, %arg1: tensor<512x256xf32>, %arg2: tensor<f32>) -> tensor<512x256xf32> {
  %0 = stablehlo.convert %arg2 : tensor<f32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<f32>) -> tensor<512x256xf32>
  %2 = stablehlo.select %arg0, %arg1, %1 : tensor<512x256xi1>, tensor<512x256xf32>
  return %2 : tensor<512x256xf32>
}
