// RUN: hlopass-opt %s -p restructure-reductions --target 'cpu{cores=2 jax=0.12.1}' --numerics exact
// Integers regroup exactly. A barrier keeps XLA from merging the stages again.
func.func public @main(%arg0: tensor<262144xf32>) -> (tensor<i32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %cst = stablehlo.constant dense<5.000000e-01> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<262144xf32>
  %1 = stablehlo.compare GT, %arg0, %0, FLOAT : (tensor<262144xf32>, tensor<262144xf32>) -> tensor<262144xi1>
  %2 = stablehlo.convert %1 : (tensor<262144xi1>) -> tensor<262144xi32>
  %3 = stablehlo.reduce(%2 init: %c) applies stablehlo.add across dimensions = [0] : (tensor<262144xi32>, tensor<i32>) -> tensor<i32>
  return %3 : tensor<i32>
}
