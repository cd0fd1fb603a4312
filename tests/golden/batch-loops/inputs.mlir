// RUN: hlopass-opt %s -p batch-loops --target 'cpu{cores=2 jax=0.12.1}'
// The second loop has nothing costly that its recurrence is not a part of.
func.func public @main(%arg0: tensor<999x4xf32>) -> (tensor<1x4xf32>, tensor<1x4xf32>) {
  %0 = stablehlo.slice %arg0 [0:1, 0:4] : (tensor<999x4xf32>) -> tensor<1x4xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1:3 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c, %iterArg_2 = %0) : tensor<999x4xf32>, tensor<i32>, tensor<1x4xf32>
  cond {
    %c_3 = stablehlo.constant dense<999> : tensor<i32>
    %4 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %4 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %4 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %c_4 = stablehlo.constant dense<0> : tensor<i32>
    %5 = stablehlo.dynamic_slice %iterArg, %iterArg_1, %c_4, sizes = [1, 4] : (tensor<999x4xf32>, tensor<i32>, tensor<i32>) -> tensor<1x4xf32>
    %6 = stablehlo.exponential %5 : tensor<1x4xf32>
    %7 = stablehlo.add %iterArg_2, %6 : tensor<1x4xf32>
    stablehlo.return %iterArg, %4, %7 : tensor<999x4xf32>, tensor<i32>, tensor<1x4xf32>
  }
  %2 = stablehlo.slice %arg0 [0:1, 0:4] : (tensor<999x4xf32>) -> tensor<1x4xf32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %3:3 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c_0, %iterArg_2 = %2) : tensor<999x4xf32>, tensor<i32>, tensor<1x4xf32>
  cond {
    %c_3 = stablehlo.constant dense<999> : tensor<i32>
    %4 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %4 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %4 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %c_4 = stablehlo.constant dense<0> : tensor<i32>
    %5 = stablehlo.dynamic_slice %iterArg, %iterArg_1, %c_4, sizes = [1, 4] : (tensor<999x4xf32>, tensor<i32>, tensor<i32>) -> tensor<1x4xf32>
    %6 = stablehlo.add %iterArg_2, %5 : tensor<1x4xf32>
    %7 = stablehlo.tanh %6 : tensor<1x4xf32>
    stablehlo.return %iterArg, %4, %7 : tensor<999x4xf32>, tensor<i32>, tensor<1x4xf32>
  }
  return %1#2, %3#2 : tensor<1x4xf32>, tensor<1x4xf32>
}
