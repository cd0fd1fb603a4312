// sum(cos(x / sqrt(y)))
func.func @main(%x: tensor<1000xf32>, %y: tensor<1000xf32>) -> tensor<f32> {
  %root = stablehlo.sqrt %y : tensor<1000xf32>
  %ratio = stablehlo.divide %x, %root : tensor<1000xf32>
  %cos = stablehlo.cosine %ratio : tensor<1000xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%cos init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<1000xf32>, tensor<f32>) -> tensor<f32>
  return %sum : tensor<f32>
}
