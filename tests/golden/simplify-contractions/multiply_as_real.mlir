// RUN: hlopass-opt %s -p simplify-contractions --target 'cpu{cores=2 jax=0.12.1}'
// The second is a matrix times a vector.
func.func public @main(%arg0: tensor<256x128xcomplex<f32>>, %arg1: tensor<128x128xcomplex<f32>>, %arg2: tensor<128xcomplex<f32>>) -> (tensor<256x128xcomplex<f32>>, tensor<256xcomplex<f32>>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x128xcomplex<f32>>, tensor<128x128xcomplex<f32>>) -> tensor<256x128xcomplex<f32>>
  %1 = stablehlo.dot_general %arg0, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x128xcomplex<f32>>, tensor<128xcomplex<f32>>) -> tensor<256xcomplex<f32>>
  return %0, %1 : tensor<256x128xcomplex<f32>>, tensor<256xcomplex<f32>>
}
