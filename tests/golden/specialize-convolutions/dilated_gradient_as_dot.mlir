// RUN: hlopass-opt %s -p specialize-convolutions --target 'cpu{cores=2 jax=0.12.1}' --numerics fast
// The kernel gradient of a transposed convolution. The second is too small to gain.
func.func public @main(%arg0: tensor<4x32x8xf32>, %arg1: tensor<4x64x8xf32>, %arg2: tensor<1x4x2xf32>, %arg3: tensor<1x8x2xf32>) -> (tensor<3x8x8xf32>, tensor<3x2x2xf32>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [f, 0, b]x[i, 0, o]->[0, b, f], window = {stride = [1], pad = [[2, 1]], lhs_dilate = [2], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<4x32x8xf32>, tensor<4x64x8xf32>) -> tensor<3x8x8xf32>
  %1 = stablehlo.convolution(%arg2, %arg3) dim_numbers = [f, 0, b]x[i, 0, o]->[0, b, f], window = {stride = [1], pad = [[2, 1]], lhs_dilate = [2], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x4x2xf32>, tensor<1x8x2xf32>) -> tensor<3x2x2xf32>
  return %0, %1 : tensor<3x8x8xf32>, tensor<3x2x2xf32>
}
