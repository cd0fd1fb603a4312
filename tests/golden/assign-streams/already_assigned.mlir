// RUN: hlopass-opt %s -p assign-streams --target 'sm_90{jax=0.11.2}'
// The form that XLA honours is left as it is.
func.func public @main(%arg0: tensor<8xf32>) -> (tensor<8xf32>) {
  %0 = call @on_stream_0(%arg0) {mhlo.frontend_attributes = {_xla_stream_annotation = "1", inlineable = "false"}} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
func.func private @on_stream_0(%arg0: tensor<8xf32>) -> tensor<8xf32> attributes {no_inline} {
  %0 = stablehlo.sine %arg0 : tensor<8xf32>
  return %0 : tensor<8xf32>
}
