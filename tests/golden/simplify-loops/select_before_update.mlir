// RUN: hlopass-opt %s -p simplify-loops --target 'cpu{cores=2 jax=0.12.1}'
// The second array is too small.
func.func public @main(%arg0: tensor<999xf32>, %arg1: tensor<9xf32>, %arg2: tensor<2xf32>, %arg3: tensor<i1>) -> (tensor<999xf32>, tensor<9xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:5 = stablehlo.while(%iterArg = %arg2, %iterArg_0 = %arg3, %iterArg_1 = %c, %iterArg_2 = %arg0, %iterArg_3 = %arg1) : tensor<2xf32>, tensor<i1>, tensor<i32>, tensor<999xf32>, tensor<9xf32>
  cond {
    %c_4 = stablehlo.constant dense<9> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_1, %c_4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_4 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_1, %c_4 : tensor<i32>
    %2 = stablehlo.dynamic_update_slice %iterArg_2, %iterArg, %iterArg_1 : (tensor<999xf32>, tensor<2xf32>, tensor<i32>) -> tensor<999xf32>
    %3 = stablehlo.select %iterArg_0, %2, %iterArg_2 : tensor<i1>, tensor<999xf32>
    %4 = stablehlo.dynamic_update_slice %iterArg_3, %iterArg, %iterArg_1 : (tensor<9xf32>, tensor<2xf32>, tensor<i32>) -> tensor<9xf32>
    %5 = stablehlo.select %iterArg_0, %4, %iterArg_3 : tensor<i1>, tensor<9xf32>
    stablehlo.return %iterArg, %iterArg_0, %1, %3, %5 : tensor<2xf32>, tensor<i1>, tensor<i32>, tensor<999xf32>, tensor<9xf32>
  }
  return %0#3, %0#4 : tensor<999xf32>, tensor<9xf32>
}
