// passes: expand,fold-constants,dce
// The first result is folded. The second would grow too much, and the third must fail when it runs.
func.func @main(%x: tensor<?x7xf32>) -> (tensor<*xi32>, tensor<*xi32>, tensor<*xi32>) {
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<*xi32>
  %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<*xi32>
  %large = "tf.Const"() {value = dense<4096> : tensor<2xi32>} : () -> tensor<*xi32>
  %shape = "tf.Shape"(%x) : (tensor<?x7xf32>) -> tensor<*xi32>
  %width = "tf.GatherV2"(%shape, %one, %zero) : (tensor<*xi32>, tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
  %0 = "tf.AddV2"(%width, %one) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
  %1 = "tf.Fill"(%large, %one) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
  %2 = "tf.FloorDiv"(%one, %zero) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
  return %0, %1, %2 : tensor<*xi32>, tensor<*xi32>, tensor<*xi32>
}
