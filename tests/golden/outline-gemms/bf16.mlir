// RUN: hlopass-opt %s -p outline-gemms --target sm_90
// The plain case, with ragged rows.
func.func public @main(%arg0: tensor<200x512xbf16>, %arg1: tensor<512x384xbf16>) -> (tensor<200x384xbf16>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<200x512xbf16>, tensor<512x384xbf16>) -> tensor<200x384xbf16>
  return %0 : tensor<200x384xbf16>
}
