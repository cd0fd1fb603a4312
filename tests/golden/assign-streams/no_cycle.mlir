// RUN: hlopass-opt %s -p assign-streams --target 'sm_90{jax=0.11.2}'
// One call for both marked ops would depend on itself through the sine.
func.func public @main(%arg0: tensor<8xf32>) -> (tensor<8xf32>) {
  %0 = stablehlo.exponential %arg0 {mhlo.frontend_attributes = {_xla_stream_annotation = "1"}} : tensor<8xf32>
  %1 = stablehlo.sine %0 : tensor<8xf32>
  %2 = stablehlo.cosine %1 {mhlo.frontend_attributes = {_xla_stream_annotation = "1"}} : tensor<8xf32>
  return %2 : tensor<8xf32>
}
