// RUN: hlopass-opt %s -p simplify-contractions --target 'cpu{cores=2 jax=0.12.1}'
// The second takes too few rows.
func.func public @main(%arg0: tensor<16x64xf32>, %arg1: tensor<256xi32>, %arg2: tensor<20xi32>, %arg3: tensor<64x64xf32>) -> (tensor<256x64xf32>, tensor<20x64xf32>) {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [0] : (tensor<256xi32>) -> tensor<256x1xi32>
  %1 = "stablehlo.gather"(%arg0, %0) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, indices_are_sorted = false, slice_sizes = array<i64: 1, 64>}> : (tensor<16x64xf32>, tensor<256x1xi32>) -> tensor<256x64xf32>
  %2 = stablehlo.dot_general %1, %arg3, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x64xf32>, tensor<64x64xf32>) -> tensor<256x64xf32>
  %3 = stablehlo.broadcast_in_dim %arg2, dims = [0] : (tensor<20xi32>) -> tensor<20x1xi32>
  %4 = "stablehlo.gather"(%arg0, %3) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, indices_are_sorted = false, slice_sizes = array<i64: 1, 64>}> : (tensor<16x64xf32>, tensor<20x1xi32>) -> tensor<20x64xf32>
  %5 = stablehlo.dot_general %4, %arg3, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<20x64xf32>, tensor<64x64xf32>) -> tensor<20x64xf32>
  return %2, %5 : tensor<256x64xf32>, tensor<20x64xf32>
}
