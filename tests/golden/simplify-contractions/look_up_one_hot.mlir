// RUN: hlopass-opt %s -p simplify-contractions --target 'cpu{cores=2 jax=0.12.1}' --numerics fast
// The second has too few classes.
func.func public @main(%arg0: tensor<256xi32>, %arg1: tensor<512x32xf32>, %arg2: tensor<8x32xf32>) -> (tensor<256x32xf32>, tensor<256x32xf32>) {
  %0 = stablehlo.broadcast_in_dim %arg0, dims = [0] : (tensor<256xi32>) -> tensor<256x512xi32>
  %1 = stablehlo.iota dim = 1 : tensor<256x512xi32>
  %2 = stablehlo.compare EQ, %0, %1, SIGNED : (tensor<256x512xi32>, tensor<256x512xi32>) -> tensor<256x512xi1>
  %3 = stablehlo.convert %2 : (tensor<256x512xi1>) -> tensor<256x512xf32>
  %4 = stablehlo.dot_general %3, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x512xf32>, tensor<512x32xf32>) -> tensor<256x32xf32>
  %5 = stablehlo.broadcast_in_dim %arg0, dims = [0] : (tensor<256xi32>) -> tensor<256x8xi32>
  %6 = stablehlo.iota dim = 1 : tensor<256x8xi32>
  %7 = stablehlo.compare EQ, %5, %6, SIGNED : (tensor<256x8xi32>, tensor<256x8xi32>) -> tensor<256x8xi1>
  %8 = stablehlo.convert %7 : (tensor<256x8xi1>) -> tensor<256x8xf32>
  %9 = stablehlo.dot_general %8, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x8xf32>, tensor<8x32xf32>) -> tensor<256x32xf32>
  return %4, %9 : tensor<256x32xf32>, tensor<256x32xf32>
}
