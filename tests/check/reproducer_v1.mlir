// mixed fails here: result 0[2] is 1.8991799, and was 1.8972826 (1.89728258162 in float64); 3 of 3 elements are wrong
#loc = loc(unknown)
module {
  func.func @main(%arg0: tensor<3xf32> loc(unknown)) -> tensor<3xf32> {
    %0 = stablehlo.exponential %arg0 : tensor<3xf32> loc(#loc1)
    return %0 : tensor<3xf32> loc(#loc)
  } loc(#loc)
} loc(#loc)
#loc1 = loc("<stdin>":2:8)
// hlopass-reproducer {"version": 1, "pipeline": "mixed{force=\"True\" disable=\"reassociate\"}", "numerics": "rounding", "target": "cpu{cores=2 jax=0.10.2}", "case": {"name": "random values", "inputs": [{"dtype": "float32", "shape": [3], "data": "eJzL2c9gV+/Gvm/vJ2V7AB+QBQU="}]}, "rewritten": "eJyVj8sKwjAQRff9itkIirWk1pXU4n+IhNhEDSQTyQMU8d9N60LjE7MImcncMxxteFACzhnANmBbdBcsNZM4HDC7I3PwAp2xdXXcVtNmBJMm7fRRgAGBBTjPNkrslSnE8WBQoJdMUS0xOBpL6InwhLzFW+cTQGswFuiBx1lRlwXpjxgT0twJ93yZpDfWMN4y56lEyqXu+TnEl4tzq3UkDB8Qr1Y36DSBMs6jZt7t+qRAyS+J8ptE9VuCkv81ZglWB+XlQZ2iXt6tfOdihQ8Wu+Tr7yW7ZFd98axG"}
