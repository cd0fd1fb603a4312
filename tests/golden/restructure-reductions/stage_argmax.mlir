// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}' --numerics exact
// Columns are compared a vector at a time. Rows of 64 in so small an array are left.
func.func public @main(%arg0: tensor<64x1024xi32>, %arg1: tensor<8x64xi32>) -> (tensor<1024xi32>, tensor<8xi32>) {
  %0 = stablehlo.iota dim = 0 : tensor<64x1024xi32>
  %c = stablehlo.constant dense<-2147483648> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1:2 = stablehlo.reduce(%arg0 init: %c), (%0 init: %c_0) across dimensions = [0] : (tensor<64x1024xi32>, tensor<64x1024xi32>, tensor<i32>, tensor<i32>) -> (tensor<1024xi32>, tensor<1024xi32>)
   reducer(%arg2: tensor<i32>, %arg4: tensor<i32>) (%arg3: tensor<i32>, %arg5: tensor<i32>)  {
    %4 = stablehlo.compare GT, %arg2, %arg4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %5 = stablehlo.compare NE, %arg2, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %6 = stablehlo.or %4, %5 : tensor<i1>
    %7 = stablehlo.compare EQ, %arg2, %arg4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %8 = stablehlo.compare LT, %arg3, %arg5, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %9 = stablehlo.and %7, %8 : tensor<i1>
    %10 = stablehlo.or %6, %9 : tensor<i1>
    %11 = stablehlo.select %6, %arg2, %arg4 : tensor<i1>, tensor<i32>
    %12 = stablehlo.select %10, %arg3, %arg5 : tensor<i1>, tensor<i32>
    stablehlo.return %11, %12 : tensor<i32>, tensor<i32>
  }
  %2 = stablehlo.iota dim = 1 : tensor<8x64xi32>
  %3:2 = stablehlo.reduce(%arg1 init: %c), (%2 init: %c_0) across dimensions = [1] : (tensor<8x64xi32>, tensor<8x64xi32>, tensor<i32>, tensor<i32>) -> (tensor<8xi32>, tensor<8xi32>)
   reducer(%arg2: tensor<i32>, %arg4: tensor<i32>) (%arg3: tensor<i32>, %arg5: tensor<i32>)  {
    %4 = stablehlo.compare GT, %arg2, %arg4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %5 = stablehlo.compare NE, %arg2, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %6 = stablehlo.or %4, %5 : tensor<i1>
    %7 = stablehlo.compare EQ, %arg2, %arg4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %8 = stablehlo.compare LT, %arg3, %arg5, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %9 = stablehlo.and %7, %8 : tensor<i1>
    %10 = stablehlo.or %6, %9 : tensor<i1>
    %11 = stablehlo.select %6, %arg2, %arg4 : tensor<i1>, tensor<i32>
    %12 = stablehlo.select %10, %arg3, %arg5 : tensor<i1>, tensor<i32>
    stablehlo.return %11, %12 : tensor<i32>, tensor<i32>
  }
  return %1#1, %3#1 : tensor<1024xi32>, tensor<8xi32>
}
