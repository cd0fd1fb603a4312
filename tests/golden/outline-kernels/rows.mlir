// RUN: hlopass-opt %s -p outline-kernels --target 'cpu{cores=2 jax=0.12.1}' --print-kernels schedule
// Short rows go in lanes. XLA streams the second result as fast as a kernel would.
func.func public @main(%x: tensor<20000x3xf32>, %y: tensor<90000xf32>) -> (tensor<20000x3xf32>, tensor<90000xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %squares = stablehlo.multiply %x, %x : tensor<20000x3xf32>
  %sums = stablehlo.reduce(%squares init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<20000x3xf32>, tensor<f32>) -> tensor<20000xf32>
  %scales = stablehlo.rsqrt %sums : tensor<20000xf32>
  %spread = stablehlo.broadcast_in_dim %scales, dims = [0] : (tensor<20000xf32>) -> tensor<20000x3xf32>
  %unit = stablehlo.multiply %x, %spread : tensor<20000x3xf32>
  %moved = stablehlo.add %unit, %x : tensor<20000x3xf32>
  %negated = stablehlo.negate %y : tensor<90000xf32>
  return %moved, %negated : tensor<20000x3xf32>, tensor<90000xf32>
}
