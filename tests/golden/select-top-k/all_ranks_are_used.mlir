// RUN: hlopass-opt %s -p 'select-top-k{disable="invert-by-scatter,sort-only-ends"}' --target 'cpu{cores=2 jax=0.12.1}' --numerics exact
// Every rank is returned, so all are needed.
func.func public @main(%arg0: tensor<2048xi32>) -> (tensor<2048xi32>) {
  %0 = stablehlo.iota dim = 0 : tensor<2048xi32>
  %1:2 = "stablehlo.sort"(%arg0, %0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>, %arg3: tensor<i32>, %arg4: tensor<i32>):
    %6 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %6 : tensor<i1>
  }) : (tensor<2048xi32>, tensor<2048xi32>) -> (tensor<2048xi32>, tensor<2048xi32>)
  %2 = stablehlo.iota dim = 0 : tensor<2048xi32>
  %3:2 = "stablehlo.sort"(%1#1, %2) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>, %arg3: tensor<i32>, %arg4: tensor<i32>):
    %6 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %6 : tensor<i1>
  }) : (tensor<2048xi32>, tensor<2048xi32>) -> (tensor<2048xi32>, tensor<2048xi32>)
  return %3#1 : tensor<2048xi32>
}
