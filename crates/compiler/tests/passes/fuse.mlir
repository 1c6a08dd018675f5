// passes: expand,fold-constants,dce,fuse,dce
// The masked softmax is one program. The mask's own arithmetic stays apart, since every row would repeat it.
func.func @main(%scores: tensor<?x8x8xf32>, %mask: tensor<?x1x8xi32>) -> tensor<*xf32> {
  %low = "tf.Const"() {value = dense<-1.0e9> : tensor<f32>} : () -> tensor<*xf32>
  %0 = "tf.Cast"(%mask) {DstT = f32} : (tensor<?x1x8xi32>) -> tensor<*xf32>
  %1 = "tf.Mul"(%0, %low) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %2 = "tf.AddV2"(%scores, %1) : (tensor<?x8x8xf32>, tensor<*xf32>) -> tensor<*xf32>
  %3 = "tf.Softmax"(%2) : (tensor<*xf32>) -> tensor<*xf32>
  return %3 : tensor<*xf32>
}
