// RUN: hlopass-opt %s -p outline-kernels --target 'cpu{cores=2 jax=0.12.1}' --print-kernels schedule
// A network in lanes for short rows, and a radix sort for a long one.
func.func public @main(%arg0: tensor<5000x3xi32>, %arg1: tensor<5000xi32>) -> (tensor<5000x3xi32>, tensor<5000xi32>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%arg2: tensor<i32>, %arg3: tensor<i32>):
    %2 = stablehlo.compare LT, %arg2, %arg3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }) : (tensor<5000x3xi32>) -> tensor<5000x3xi32>
  %1 = "stablehlo.sort"(%arg1) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg2: tensor<i32>, %arg3: tensor<i32>):
    %2 = stablehlo.compare LT, %arg2, %arg3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }) : (tensor<5000xi32>) -> tensor<5000xi32>
  return %0, %1 : tensor<5000x3xi32>, tensor<5000xi32>
}
