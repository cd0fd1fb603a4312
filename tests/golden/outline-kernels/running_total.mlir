// RUN: hlopass-opt %s -p outline-kernels --target 'cpu{cores=2 jax=0.12.1}' --print-kernels schedule
// The terms are computed into the result, and summed there.
func.func public @main(%x: tensor<5000x100xf32>) -> tensor<5000x100xf32> {
  %terms = stablehlo.multiply %x, %x : tensor<5000x100xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = "stablehlo.reduce_window"(%terms, %zero) <{padding = dense<[[0, 0], [99, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 1, 100>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<5000x100xf32>, tensor<f32>) -> tensor<5000x100xf32>
  return %0 : tensor<5000x100xf32>
}
