// RUN: hlopass-opt %s -p outline-gemms --target sm_90
// Two products meet, and the first is returned too.
func.func public @main(%arg0: tensor<2x40x64xbf16>, %arg1: tensor<64x32xbf16>, %arg2: tensor<64x32xbf16>) -> (tensor<2x40x32xbf16>, tensor<2x40x32xbf16>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x40x64xbf16>, tensor<64x32xbf16>) -> tensor<2x40x32xbf16>
  %1 = stablehlo.tanh %0 : tensor<2x40x32xbf16>
  %2 = stablehlo.dot_general %arg0, %arg2, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x40x64xbf16>, tensor<64x32xbf16>) -> tensor<2x40x32xbf16>
  %3 = stablehlo.multiply %1, %2 : tensor<2x40x32xbf16>
  return %3, %0 : tensor<2x40x32xbf16>, tensor<2x40x32xbf16>
}
