// passes: expand
// No expansion needs a rank or a shape.
func.func @main(%x: tensor<*xf32>, %w: tensor<*xf32>, %b: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.MatMul"(%x, %w) {transpose_b = true, T = f32} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %1 = "tf.BiasAdd"(%0, %b) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %2 = "tf.Identity"(%1) : (tensor<*xf32>) -> tensor<*xf32>
  %3 = "tf.Softmax"(%2) : (tensor<*xf32>) -> tensor<*xf32>
  %4 = "other.op"(%3) : (tensor<*xf32>) -> tensor<*xf32>
  return %4 : tensor<*xf32>
}
