// RUN: hlopass-opt %s -p outline-kernels --target 'cpu{cores=2 jax=0.12.1}' --print-kernels schedule
// The first loop runs by tiles. The second has a large product, and stays a loop.
func.func public @main(%arg0: tensor<1000xf32>, %arg1: tensor<256x256xf32>) -> (tensor<1000xf32>, tensor<256x256xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_1 = %arg0) : tensor<i32>, tensor<1000xf32>
  cond {
    %c_2 = stablehlo.constant dense<200> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg, %c_2 : tensor<i32>
    %3 = stablehlo.sine %iterArg_1 : tensor<1000xf32>
    %4 = stablehlo.add %3, %iterArg_1 : tensor<1000xf32>
    stablehlo.return %2, %4 : tensor<i32>, tensor<1000xf32>
  }
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1:2 = stablehlo.while(%iterArg = %c_0, %iterArg_1 = %arg1) : tensor<i32>, tensor<256x256xf32>
  cond {
    %c_2 = stablehlo.constant dense<200> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg, %c_2 : tensor<i32>
    %3 = stablehlo.dot_general %iterArg_1, %iterArg_1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x256xf32>, tensor<256x256xf32>) -> tensor<256x256xf32>
    stablehlo.return %2, %3 : tensor<i32>, tensor<256x256xf32>
  }
  return %0#1, %1#1 : tensor<1000xf32>, tensor<256x256xf32>
}
