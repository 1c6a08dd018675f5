// passes: expand,fold-constants,dce,fuse,join-layers,dce
// The cast and the first two poolings become one op. The third reads an image that is too small to matter.
func.func @main(%x: tensor<?x128x128x8xui8>) -> tensor<*xf32> {
  %0 = "tf.Cast"(%x) {DstT = f32} : (tensor<?x128x128x8xui8>) -> tensor<*xf32>
  %1 = "tf.AvgPool"(%0) {ksize = [1, 3, 3, 1], strides = [1, 2, 2, 1], padding = "SAME"} : (tensor<*xf32>) -> tensor<*xf32>
  %2 = "tf.MaxPool"(%1) {ksize = [1, 4, 4, 1], strides = [1, 4, 4, 1], padding = "VALID"} : (tensor<*xf32>) -> tensor<*xf32>
  %3 = "tf.MaxPool"(%2) {ksize = [1, 2, 2, 1], strides = [1, 2, 2, 1], padding = "VALID"} : (tensor<*xf32>) -> tensor<*xf32>
  return %3 : tensor<*xf32>
}
