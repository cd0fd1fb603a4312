// RUN: hlopass-opt %s -p specialize-convolutions --target 'cpu{cores=2 jax=0.12.1}' --numerics exact
// The second is too small to gain.
func.func public @main(%arg0: tensor<2x128x16xf32>, %arg1: tensor<1x16x16xf32>, %arg2: tensor<1x4x16xf32>) -> (tensor<2x64x16xf32>, tensor<1x2x16xf32>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2], pad = [[0, 0]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<2x128x16xf32>, tensor<1x16x16xf32>) -> tensor<2x64x16xf32>
  %1 = stablehlo.convolution(%arg2, %arg1) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2], pad = [[0, 0]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x4x16xf32>, tensor<1x16x16xf32>) -> tensor<1x2x16xf32>
  return %0, %1 : tensor<2x64x16xf32>, tensor<1x2x16xf32>
}
