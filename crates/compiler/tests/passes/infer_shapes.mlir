// passes: expand,infer-shapes
// The batch is unknown, but it is the same on both sides of the reshape, so the -1 must be 24.
func.func @main(%x: tensor<?x2x3x4xf32>) -> tensor<*xf32> {
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<*xi32>
  %rest = "tf.Const"() {value = dense<-1> : tensor<i32>} : () -> tensor<*xi32>
  %shape = "tf.Shape"(%x) : (tensor<?x2x3x4xf32>) -> tensor<*xi32>
  %batch = "tf.GatherV2"(%shape, %zero, %zero) : (tensor<*xi32>, tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
  %flat = "tf.Pack"(%batch, %rest) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
  %0 = "tf.Reshape"(%x, %flat) : (tensor<?x2x3x4xf32>, tensor<*xi32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
