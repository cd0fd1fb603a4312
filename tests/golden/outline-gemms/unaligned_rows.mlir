// RUN: hlopass-opt %s -p outline-gemms --target sm_90
// Rows of 1001 elements cannot be loaded by TMA.
func.func public @main(%arg0: tensor<64x1001xbf16>, %arg1: tensor<1001x64xbf16>) -> (tensor<64x64xbf16>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<64x1001xbf16>, tensor<1001x64xbf16>) -> tensor<64x64xbf16>
  return %0 : tensor<64x64xbf16>
}
