// passes: expand,fold-constants,dce,pack-weights,fuse,dce
// The padding and the batch norm go into the convolution, and the residual and the ReLU into its epilogue.
func.func @main(%x: tensor<?x5x5x1xf32>) -> tensor<*xf32> {
  %margins = "tf.Const"() {value = dense<[[0, 0], [1, 0], [0, 0], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<*xi32>
  %filter = "tf.Const"() {value = dense<1.5> : tensor<2x1x1x1xf32>} : () -> tensor<*xf32>
  %four = "tf.Const"() {value = dense<4.0> : tensor<1xf32>} : () -> tensor<*xf32>
  %one = "tf.Const"() {value = dense<1.0> : tensor<1xf32>} : () -> tensor<*xf32>
  %0 = "tf.Pad"(%x, %margins) : (tensor<?x5x5x1xf32>, tensor<*xi32>) -> tensor<*xf32>
  %1 = "tf.Conv2D"(%0, %filter) {strides = [1, 1, 1, 1], padding = "VALID"} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %2:5 = "tf.FusedBatchNorm"(%1, %four, %one, %four, %one) {epsilon = 0.0 : f32, is_training = false} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>)
  %3 = "tf.AddV2"(%2#0, %x) : (tensor<*xf32>, tensor<?x5x5x1xf32>) -> tensor<*xf32>
  %4 = "tf.Relu"(%3) : (tensor<*xf32>) -> tensor<*xf32>
  return %4 : tensor<*xf32>
}
