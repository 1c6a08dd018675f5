// passes: expand
func.func @main(%x: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.Relu"(%x) {threshold = 1.0 : f32} : (tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
