// RUN: hlopass-opt %s -p specialize-convolutions --target 'cpu{cores=2 jax=0.12.1}'
// XLA lays out the one outside the loop itself. A kernel that is not finite keeps its convolution.
func.func public @main(%arg0: tensor<1x16x32xf32>, %arg1: tensor<16x16x3xf32>, %arg2: tensor<16x16x5xf32>) -> (tensor<1x16x32xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg1, %iterArg_0 = %c, %iterArg_1 = %arg0) : tensor<16x16x3xf32>, tensor<i32>, tensor<1x16x32xf32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %2 = stablehlo.convolution(%iterArg_1, %iterArg) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {stride = [1], pad = [[1, 1]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x16x32xf32>, tensor<16x16x3xf32>) -> tensor<1x16x32xf32>
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %3 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    stablehlo.return %iterArg, %3, %2 : tensor<16x16x3xf32>, tensor<i32>, tensor<1x16x32xf32>
  }
  %1 = stablehlo.convolution(%0#2, %arg2) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {stride = [1], pad = [[2, 2]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x16x32xf32>, tensor<16x16x5xf32>) -> tensor<1x16x32xf32>
  return %1 : tensor<1x16x32xf32>
}
