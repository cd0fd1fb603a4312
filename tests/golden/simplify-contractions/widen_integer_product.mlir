// RUN: hlopass-opt %s -p simplify-contractions --target 'cpu{cores=2 jax=0.12.1}' --numerics exact
// XLA's own loop is faster for the vector.
func.func public @main(%arg0: tensor<64x64xi8>, %arg1: tensor<64x64xi8>, %arg2: tensor<64xi8>) -> (tensor<64x64xi8>, tensor<64xi8>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x64xi8>, tensor<64x64xi8>) -> tensor<64x64xi8>
  %1 = stablehlo.dot_general %arg0, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x64xi8>, tensor<64xi8>) -> tensor<64xi8>
  return %0, %1 : tensor<64x64xi8>, tensor<64xi8>
}
