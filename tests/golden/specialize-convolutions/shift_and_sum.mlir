// RUN: hlopass-opt %s -p specialize-convolutions --target 'cpu{cores=2 jax=0.12.1}'
// A depthwise kernel's gradient. The second is too small to gain.
func.func public @main(%arg0: tensor<2x256x16xf32>, %arg1: tensor<2x256x16xf32>, %arg2: tensor<2x8x16xf32>) -> (tensor<3x1x16xf32>, tensor<3x1x16xf32>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [f, 0, b]x[i, 0, o]->[0, b, f], window = {stride = [1], pad = [[1, 1]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]} {batch_group_count = 16 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<2x256x16xf32>, tensor<2x256x16xf32>) -> tensor<3x1x16xf32>
  %1 = stablehlo.convolution(%arg2, %arg2) dim_numbers = [f, 0, b]x[i, 0, o]->[0, b, f], window = {stride = [1], pad = [[1, 1]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]} {batch_group_count = 16 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<2x8x16xf32>, tensor<2x8x16xf32>) -> tensor<3x1x16xf32>
  return %0, %1 : tensor<3x1x16xf32>, tensor<3x1x16xf32>
}
