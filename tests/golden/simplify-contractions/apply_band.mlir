// RUN: hlopass-opt %s -p simplify-contractions --target 'cpu{cores=2 jax=0.12.1}'
// The second band is too wide.
func.func public @main(%arg0: tensor<256x256xf32>) -> (tensor<64x256xf32>, tensor<64x256xf32>) {
  %0 = stablehlo.iota dim = 1 : tensor<64x256xi32>
  %1 = stablehlo.iota dim = 0 : tensor<64x256xi32>
  %2 = stablehlo.subtract %0, %1 : tensor<64x256xi32>
  %3 = stablehlo.abs %2 : tensor<64x256xi32>
  %c = stablehlo.constant dense<1> : tensor<i32>
  %4 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<64x256xi32>
  %5 = stablehlo.compare LT, %3, %4, SIGNED : (tensor<64x256xi32>, tensor<64x256xi32>) -> tensor<64x256xi1>
  %6 = stablehlo.convert %5 : (tensor<64x256xi1>) -> tensor<64x256xf32>
  %7 = stablehlo.dot_general %6, %arg0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x256xf32>, tensor<256x256xf32>) -> tensor<64x256xf32>
  %8 = stablehlo.iota dim = 1 : tensor<64x256xi32>
  %9 = stablehlo.iota dim = 0 : tensor<64x256xi32>
  %10 = stablehlo.subtract %8, %9 : tensor<64x256xi32>
  %11 = stablehlo.abs %10 : tensor<64x256xi32>
  %c_0 = stablehlo.constant dense<40> : tensor<i32>
  %12 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<64x256xi32>
  %13 = stablehlo.compare LT, %11, %12, SIGNED : (tensor<64x256xi32>, tensor<64x256xi32>) -> tensor<64x256xi1>
  %14 = stablehlo.convert %13 : (tensor<64x256xi1>) -> tensor<64x256xf32>
  %15 = stablehlo.dot_general %14, %arg0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x256xf32>, tensor<256x256xf32>) -> tensor<64x256xf32>
  return %7, %15 : tensor<64x256xf32>, tensor<64x256xf32>
}
