// passes: expand,fold-constants,dce,hoist-invariant-ops
// The size of the distinct ids is known only once they are computed, which folding does not risk.
func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
  %ids = "tf.Const"() {value = dense<[4, 4, 7, 4]> : tensor<4xi32>} : () -> tensor<4xi32>
  %distinct:2 = "tf.Unique"(%ids) : (tensor<4xi32>) -> (tensor<?xi32>, tensor<4xi32>)
  %sum = "tf.AddV2"(%x, %distinct#0) : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
  return %sum : tensor<?xi32>
}
