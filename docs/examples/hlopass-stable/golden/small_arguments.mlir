// RUN: hlopass-opt %s -p keep-digits
// log(x + 1) is replaced. exp(x) - 2 is not.
func.func @main(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %one = stablehlo.constant dense<1.0> : tensor<8xf32>
  %two = stablehlo.constant dense<2.0> : tensor<8xf32>
  %sum = stablehlo.add %x, %one : tensor<8xf32>
  %log = stablehlo.log %sum : tensor<8xf32>
  %exp = stablehlo.exponential %x : tensor<8xf32>
  %less = stablehlo.subtract %exp, %two : tensor<8xf32>
  return %log, %less : tensor<8xf32>, tensor<8xf32>
}
