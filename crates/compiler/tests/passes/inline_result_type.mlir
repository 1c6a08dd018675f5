// passes: inline
func.func @main(%x: tensor<f32>, %n: tensor<i32>) {
  "tf.PartitionedCall"(%x) {f = @same} : (tensor<f32>) -> tensor<*xi32>
  return
}

func.func private @same(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}
