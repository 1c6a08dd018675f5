// passes: expand,fold-constants,dce
// The reshapes around a product cancel, although the batch and the length are unknown.
func.func @main(%x: tensor<?x?x4xf32>, %w: tensor<4x4xf32>) -> tensor<*xf32> {
  %rows = "tf.Const"() {value = dense<[-1, 4]> : tensor<2xi32>} : () -> tensor<*xi32>
  %shape = "tf.Shape"(%x) : (tensor<?x?x4xf32>) -> tensor<*xi32>
  %0 = "tf.Reshape"(%x, %rows) : (tensor<?x?x4xf32>, tensor<*xi32>) -> tensor<*xf32>
  %1 = "tf.MatMul"(%0, %w) : (tensor<*xf32>, tensor<4x4xf32>) -> tensor<*xf32>
  %2 = "tf.Reshape"(%1, %shape) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
  return %2 : tensor<*xf32>
}
