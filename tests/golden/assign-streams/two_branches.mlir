// RUN: hlopass-opt %s -p assign-streams --target 'sm_90{jax=0.11.2}'
// Each chain becomes one guarded call.
func.func public @main(%arg0: tensor<8x8xf32>) -> (tensor<8x8xf32>) {
  %cst = stablehlo.constant dense<2.000000e+00> : tensor<f32>
  %0 = stablehlo.dot_general %arg0, %arg0, contracting_dims = [1] x [0] {mhlo.frontend_attributes = {_xla_stream_annotation = "1"}} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = stablehlo.tanh %0 {mhlo.frontend_attributes = {_xla_stream_annotation = "1"}} : tensor<8x8xf32>
  %2 = stablehlo.sine %arg0 {mhlo.frontend_attributes = {_xla_stream_annotation = "2"}} : tensor<8x8xf32>
  %3 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<8x8xf32>
  %4 = stablehlo.multiply %2, %3 {mhlo.frontend_attributes = {_xla_stream_annotation = "2"}} : tensor<8x8xf32>
  %5 = stablehlo.add %1, %4 : tensor<8x8xf32>
  return %5 : tensor<8x8xf32>
}
