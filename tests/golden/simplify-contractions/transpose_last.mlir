// RUN: hlopass-opt %s -p simplify-contractions --target 'cpu{cores=2 jax=0.12.1}'
// The second product reads its operand in place as it is.
func.func public @main(%x: tensor<16x200x64xf32>, %w: tensor<80x64xf32>, %v: tensor<80x200xf32>) -> (tensor<16x200x80xf32>, tensor<16x64x80xf32>) {
  %0 = stablehlo.transpose %x, dims = [0, 2, 1] : (tensor<16x200x64xf32>) -> tensor<16x64x200xf32>
  %1 = stablehlo.tanh %0 : tensor<16x64x200xf32>
  %2 = stablehlo.dot_general %1, %w, contracting_dims = [1] x [1] : (tensor<16x64x200xf32>, tensor<80x64xf32>) -> tensor<16x200x80xf32>
  %3 = stablehlo.exponential %0 : tensor<16x64x200xf32>
  %4 = stablehlo.dot_general %3, %v, contracting_dims = [2] x [1] : (tensor<16x64x200xf32>, tensor<80x200xf32>) -> tensor<16x64x80xf32>
  return %2, %4 : tensor<16x200x80xf32>, tensor<16x64x80xf32>
}

func.func public @small(%x: tensor<2x20x8xf32>, %w: tensor<80x8xf32>) -> tensor<2x20x80xf32> {
  %0 = stablehlo.transpose %x, dims = [0, 2, 1] : (tensor<2x20x8xf32>) -> tensor<2x8x20xf32>
  %1 = stablehlo.tanh %0 : tensor<2x8x20xf32>
  %2 = stablehlo.dot_general %1, %w, contracting_dims = [1] x [1] : (tensor<2x8x20xf32>, tensor<80x8xf32>) -> tensor<2x20x80xf32>
  return %2 : tensor<2x20x80xf32>
}
