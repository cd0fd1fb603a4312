// RUN: hlopass-opt %s -p 'outline-gemms{where="flops > 1e6"}' --target sm_90
// Only the larger product is taken, with its bias.
func.func public @main(%arg0: tensor<64x64xbf16>, %arg1: tensor<64x128xbf16>, %arg2: tensor<128x8xbf16>, %arg3: tensor<128xbf16>) -> (tensor<64x8xbf16>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x64xbf16>, tensor<64x128xbf16>) -> tensor<64x128xbf16>
  %1 = stablehlo.broadcast_in_dim %arg3, dims = [1] : (tensor<128xbf16>) -> tensor<1x128xbf16>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x128xbf16>) -> tensor<64x128xbf16>
  %3 = stablehlo.add %0, %2 : tensor<64x128xbf16>
  %4 = stablehlo.dot_general %3, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x128xbf16>, tensor<128x8xbf16>) -> tensor<64x8xbf16>
  return %4 : tensor<64x8xbf16>
}
