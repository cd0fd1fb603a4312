// RUN: hlopass-opt %s -p select-top-k --target 'cpu{cores=2 jax=0.12.1}' --numerics exact
// Of the second sort, too much is used.
func.func public @main(%arg0: tensor<2048xf32>, %arg1: tensor<2048xf32>) -> (tensor<3xf32>, tensor<1500xf32>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %4 = stablehlo.compare EQ, %arg2, %cst, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %5 = stablehlo.select %4, %cst, %arg2 : tensor<i1>, tensor<f32>
    %6 = stablehlo.compare NE, %arg2, %arg2, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %cst_0 = stablehlo.constant dense<0x7FC00000> : tensor<f32>
    %7 = stablehlo.select %6, %cst_0, %5 : tensor<i1>, tensor<f32>
    %8 = stablehlo.compare EQ, %arg3, %cst, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %9 = stablehlo.select %8, %cst, %arg3 : tensor<i1>, tensor<f32>
    %10 = stablehlo.compare NE, %arg3, %arg3, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %11 = stablehlo.select %10, %cst_0, %9 : tensor<i1>, tensor<f32>
    %12 = stablehlo.compare LT, %7, %11, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %12 : tensor<i1>
  }) : (tensor<2048xf32>) -> tensor<2048xf32>
  %1 = stablehlo.slice %0 [0:3] : (tensor<2048xf32>) -> tensor<3xf32>
  %2 = "stablehlo.sort"(%arg1) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %4 = stablehlo.compare EQ, %arg2, %cst, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %5 = stablehlo.select %4, %cst, %arg2 : tensor<i1>, tensor<f32>
    %6 = stablehlo.compare NE, %arg2, %arg2, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %cst_0 = stablehlo.constant dense<0x7FC00000> : tensor<f32>
    %7 = stablehlo.select %6, %cst_0, %5 : tensor<i1>, tensor<f32>
    %8 = stablehlo.compare EQ, %arg3, %cst, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %9 = stablehlo.select %8, %cst, %arg3 : tensor<i1>, tensor<f32>
    %10 = stablehlo.compare NE, %arg3, %arg3, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %11 = stablehlo.select %10, %cst_0, %9 : tensor<i1>, tensor<f32>
    %12 = stablehlo.compare LT, %7, %11, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %12 : tensor<i1>
  }) : (tensor<2048xf32>) -> tensor<2048xf32>
  %3 = stablehlo.slice %2 [0:1500] : (tensor<2048xf32>) -> tensor<1500xf32>
  return %1, %3 : tensor<3xf32>, tensor<1500xf32>
}
