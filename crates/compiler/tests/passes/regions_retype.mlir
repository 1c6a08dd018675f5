// passes: tf-functional-control-flow-to-regions
// The loop's values are less precise than its functions' arguments.
func.func @main(%x: tensor<*xi32>) -> tensor<*xi32> {
  %0 = "tf.While"(%x) {cond = @is_small, body = @step} : (tensor<*xi32>) -> tensor<*xi32>
  return %0 : tensor<*xi32>
}
func.func private @is_small(%x: tensor<i32>) -> tensor<i1> {
  %nine = "tf.Const"() {value = dense<9> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.Less"(%x, %nine) : (tensor<i32>, tensor<i32>) -> tensor<i1>
  return %0 : tensor<i1>
}
func.func private @step(%x: tensor<i32>) -> tensor<i32> {
  %0 = "tf.If"(%x, %x) {then_branch = @square, else_branch = @square} : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}
func.func private @square(%x: tensor<i32>) -> tensor<i32> {
  %0 = "tf.Square"(%x) : (tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}
