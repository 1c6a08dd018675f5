// passes: expand,fold-constants,dce,sink-reshapes,dce
// The bias, the residual and the ReLU move before the Squeeze, which then cancels the next ExpandDims.
// The softmax stays whole.
func.func @main(%x: tensor<?x?x2xf32>, %filter: tensor<1x3x2x2xf32>, %bias: tensor<2xf32>) -> tensor<*xf32> {
  %axis = "tf.Const"() {value = dense<-3> : tensor<i32>} : () -> tensor<*xi32>
  %0 = "tf.ExpandDims"(%x, %axis) : (tensor<?x?x2xf32>, tensor<*xi32>) -> tensor<*xf32>
  %1 = "tf.Conv2D"(%0, %filter) {strides = [1, 1, 1, 1], padding = "SAME"} : (tensor<*xf32>, tensor<1x3x2x2xf32>) -> tensor<*xf32>
  %2 = "tf.Squeeze"(%1) {squeeze_dims = [-3]} : (tensor<*xf32>) -> tensor<*xf32>
  %3 = "tf.BiasAdd"(%2, %bias) : (tensor<*xf32>, tensor<2xf32>) -> tensor<*xf32>
  %4 = "tf.AddV2"(%3, %x) : (tensor<*xf32>, tensor<?x?x2xf32>) -> tensor<*xf32>
  %5 = "tf.Relu"(%4) : (tensor<*xf32>) -> tensor<*xf32>
  %6 = "tf.ExpandDims"(%5, %axis) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
  %7 = "tf.Conv2D"(%6, %filter) {strides = [1, 1, 1, 1], padding = "SAME"} : (tensor<*xf32>, tensor<1x3x2x2xf32>) -> tensor<*xf32>
  %8 = "tf.Squeeze"(%7) {squeeze_dims = [-3]} : (tensor<*xf32>) -> tensor<*xf32>
  %9 = "tf.Softmax"(%8) : (tensor<*xf32>) -> tensor<*xf32>
  return %9 : tensor<*xf32>
}
