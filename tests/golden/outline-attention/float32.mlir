// RUN: hlopass-opt %s -p outline-attention --target sm_90
// The kernels take 16-bit floats.
func.func public @main(%arg0: tensor<40x16xf32>, %arg1: tensor<40x16xf32>, %arg2: tensor<40x16xf32>) -> (tensor<40x16xf32>) {
  %0 = stablehlo.transpose %arg1, dims = [1, 0] : (tensor<40x16xf32>) -> tensor<16x40xf32>
  %1 = stablehlo.dot_general %arg0, %0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<40x16xf32>, tensor<16x40xf32>) -> tensor<40x40xf32>
  %cst = stablehlo.constant dense<4.000000e+00> : tensor<f32>
  %2 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<40x40xf32>
  %3 = stablehlo.divide %1, %2 : tensor<40x40xf32>
  %cst_0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %4 = stablehlo.reduce(%3 init: %cst_0) applies stablehlo.maximum across dimensions = [1] : (tensor<40x40xf32>, tensor<f32>) -> tensor<40xf32>
  %cst_1 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %5 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<40xf32>
  %6 = stablehlo.maximum %5, %4 : tensor<40xf32>
  %7 = stablehlo.broadcast_in_dim %6, dims = [0] : (tensor<40xf32>) -> tensor<40x1xf32>
  %8 = stablehlo.broadcast_in_dim %7, dims = [0, 1] : (tensor<40x1xf32>) -> tensor<40x40xf32>
  %9 = stablehlo.subtract %3, %8 : tensor<40x40xf32>
  %10 = stablehlo.exponential %9 : tensor<40x40xf32>
  %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %11 = stablehlo.reduce(%10 init: %cst_2) applies stablehlo.add across dimensions = [1] : (tensor<40x40xf32>, tensor<f32>) -> tensor<40xf32>
  %12 = stablehlo.broadcast_in_dim %11, dims = [0] : (tensor<40xf32>) -> tensor<40x1xf32>
  %13 = stablehlo.broadcast_in_dim %12, dims = [0, 1] : (tensor<40x1xf32>) -> tensor<40x40xf32>
  %14 = stablehlo.divide %10, %13 : tensor<40x40xf32>
  %15 = stablehlo.dot_general %14, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<40x40xf32>, tensor<40x16xf32>) -> tensor<40x16xf32>
  return %15 : tensor<40x16xf32>
}
