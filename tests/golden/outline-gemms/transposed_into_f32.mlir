// RUN: hlopass-opt %s -p outline-gemms --target sm_90
// Both operands are contracted along their rows.
func.func public @main(%arg0: tensor<256x64xf16>, %arg1: tensor<128x64xf16>) -> (tensor<256x128xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [1] : (tensor<256x64xf16>, tensor<128x64xf16>) -> tensor<256x128xf32>
  return %0 : tensor<256x128xf32>
}
