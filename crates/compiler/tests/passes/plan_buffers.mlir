// passes: expand,plan-buffers
// A register is used again once its value is dead, and a result that nothing uses is released at once.
func.func @main(%x: tensor<2x2xf32>) -> tensor<*xf32> {
  %0 = "tf.Exp"(%x) : (tensor<2x2xf32>) -> tensor<*xf32>
  %1 = "tf.Mul"(%0, %0) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %2:2 = "tf.Unpack"(%1) {num = 2} : (tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>)
  return %2#1 : tensor<*xf32>
}
