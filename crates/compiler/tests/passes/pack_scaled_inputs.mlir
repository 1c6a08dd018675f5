// passes: expand,fold-constants,dce,pack-weights,fuse,dce
// The scale and the shift after the ReLU go into the weights and the bias. The large mean of %y would cancel.
func.func @main(%x: tensor<?x16xf32>, %y: tensor<?x16xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %w = "tf.Const"() {value = dense<0.5> : tensor<16x1xf32>} : () -> tensor<*xf32>
  %v = "tf.Const"() {value = dense<0.5> : tensor<16x1xf32>} : () -> tensor<*xf32>
  %two = "tf.Const"() {value = dense<2.0> : tensor<16xf32>} : () -> tensor<*xf32>
  %mean = "tf.Const"() {value = dense<1000.0> : tensor<16xf32>} : () -> tensor<*xf32>
  %0 = "tf.Relu"(%x) : (tensor<?x16xf32>) -> tensor<*xf32>
  %1 = "tf.Mul"(%0, %two) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %2 = "tf.AddV2"(%1, %two) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %3 = "tf.MatMul"(%2, %w) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %4 = "tf.Sub"(%y, %mean) : (tensor<?x16xf32>, tensor<*xf32>) -> tensor<*xf32>
  %5 = "tf.RealDiv"(%4, %two) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %6 = "tf.MatMul"(%5, %v) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return %3, %6 : tensor<*xf32>, tensor<*xf32>
}
