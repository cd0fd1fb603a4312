// RUN: hlopass-opt %s -p keep-digits | FileCheck %s
// CHECK: stablehlo.exponential_minus_one
// CHECK-NOT: stablehlo.subtract
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<8xf32>
  %exp = stablehlo.exponential %x : tensor<8xf32>
  %less = stablehlo.subtract %exp, %one : tensor<8xf32>
  return %less : tensor<8xf32>
}
