// RUN: hlopass-opt %s -p select-top-k --target 'cpu{cores=2 jax=0.12.1}' --numerics exact
// A mask on the rank needs no sort.
func.func public @main(%arg0: tensor<16384xi32>) -> (tensor<16384xi1>) {
  %0 = stablehlo.iota dim = 0 : tensor<16384xi32>
  %1:2 = "stablehlo.sort"(%arg0, %0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>, %arg3: tensor<i32>, %arg4: tensor<i32>):
    %6 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %6 : tensor<i1>
  }) : (tensor<16384xi32>, tensor<16384xi32>) -> (tensor<16384xi32>, tensor<16384xi32>)
  %2 = stablehlo.iota dim = 0 : tensor<16384xi32>
  %3:2 = "stablehlo.sort"(%1#1, %2) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>, %arg3: tensor<i32>, %arg4: tensor<i32>):
    %6 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %6 : tensor<i1>
  }) : (tensor<16384xi32>, tensor<16384xi32>) -> (tensor<16384xi32>, tensor<16384xi32>)
  %c = stablehlo.constant dense<2> : tensor<i32>
  %4 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<16384xi32>
  %5 = stablehlo.compare LT, %3#1, %4, SIGNED : (tensor<16384xi32>, tensor<16384xi32>) -> tensor<16384xi1>
  return %5 : tensor<16384xi1>
}
