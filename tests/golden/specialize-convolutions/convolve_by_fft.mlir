// RUN: hlopass-opt %s -p specialize-convolutions --target 'cpu{cores=2 jax=0.12.1}' --numerics fast
// The second has too few taps to gain.
func.func public @main(%arg0: tensor<1x1x4096xf32>, %arg1: tensor<1x1x1024xf32>, %arg2: tensor<1x1x100xf32>, %arg3: tensor<1x1x40xf32>) -> (tensor<1x1x3073xf32>, tensor<1x1x61xf32>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {stride = [1], pad = [[0, 0]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x1x4096xf32>, tensor<1x1x1024xf32>) -> tensor<1x1x3073xf32>
  %1 = stablehlo.convolution(%arg2, %arg3) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {stride = [1], pad = [[0, 0]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x1x100xf32>, tensor<1x1x40xf32>) -> tensor<1x1x61xf32>
  return %0, %1 : tensor<1x1x3073xf32>, tensor<1x1x61xf32>
}
