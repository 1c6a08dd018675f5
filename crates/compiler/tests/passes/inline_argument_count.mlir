// passes: inline
func.func @main(%x: tensor<f32>, %n: tensor<i32>) {
  "tf.LegacyCall"(%x, %x) {f = @same} : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return
}

func.func private @same(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}
