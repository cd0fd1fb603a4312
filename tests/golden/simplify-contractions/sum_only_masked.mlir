// RUN: hlopass-opt %s -p simplify-contractions --target 'cpu{cores=2 jax=0.12.1}'
// A trace. The second is too small to gain.
func.func public @main(%arg0: tensor<128x128xf32>, %arg1: tensor<4x4xf32>) -> (tensor<f32>, tensor<f32>) {
  %0 = stablehlo.iota dim = 0 : tensor<128x128xi32>
  %1 = stablehlo.iota dim = 1 : tensor<128x128xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<128x128xi32>
  %3 = stablehlo.add %0, %2 : tensor<128x128xi32>
  %4 = stablehlo.compare EQ, %3, %1, SIGNED : (tensor<128x128xi32>, tensor<128x128xi32>) -> tensor<128x128xi1>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %5 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<128x128xf32>
  %6 = stablehlo.select %4, %arg0, %5 : tensor<128x128xi1>, tensor<128x128xf32>
  %7 = stablehlo.reduce(%6 init: %cst) applies stablehlo.add across dimensions = [0, 1] : (tensor<128x128xf32>, tensor<f32>) -> tensor<f32>
  %8 = stablehlo.iota dim = 0 : tensor<4x4xi32>
  %9 = stablehlo.iota dim = 1 : tensor<4x4xi32>
  %10 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<4x4xi32>
  %11 = stablehlo.add %8, %10 : tensor<4x4xi32>
  %12 = stablehlo.compare EQ, %11, %9, SIGNED : (tensor<4x4xi32>, tensor<4x4xi32>) -> tensor<4x4xi1>
  %13 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<4x4xf32>
  %14 = stablehlo.select %12, %arg1, %13 : tensor<4x4xi1>, tensor<4x4xf32>
  %15 = stablehlo.reduce(%14 init: %cst) applies stablehlo.add across dimensions = [0, 1] : (tensor<4x4xf32>, tensor<f32>) -> tensor<f32>
  return %7, %15 : tensor<f32>, tensor<f32>
}
