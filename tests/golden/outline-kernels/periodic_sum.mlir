// RUN: hlopass-opt %s -p 'outline-kernels{force=true}' --target 'cpu{cores=2 jax=0.12.1}' --print-kernels schedule
// The loop is cut where the roll wraps, and the sum is made in blocks that threads can share.
func.func public @main(%x: tensor<300x200xf32>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %last = stablehlo.slice %x [0:300, 199:200] : (tensor<300x200xf32>) -> tensor<300x1xf32>
  %rest = stablehlo.slice %x [0:300, 0:199] : (tensor<300x200xf32>) -> tensor<300x199xf32>
  %rolled = stablehlo.concatenate %last, %rest, dim = 1 : (tensor<300x1xf32>, tensor<300x199xf32>) -> tensor<300x200xf32>
  %terms = stablehlo.multiply %x, %rolled : tensor<300x200xf32>
  %sum = stablehlo.reduce(%terms init: %zero) applies stablehlo.add across dimensions = [0, 1] : (tensor<300x200xf32>, tensor<f32>) -> tensor<f32>
  return %sum : tensor<f32>
}
