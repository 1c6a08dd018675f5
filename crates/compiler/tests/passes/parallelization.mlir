// passes: tf-mlrt-assign-op-key,tf-mlrt-parallelization,tf-mlrt-fuse
// The read of "a" waits for its write, and that for the assertion. The read of "b" waits for nothing.
func.func @main(%x: tensor<8xf32>, %ok: tensor<i1>) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = "tf.VarHandleOp"() {shared_name = "a"} : () -> tensor<!tf_type.resource>
  %b = "tf.VarHandleOp"() {shared_name = "b"} : () -> tensor<!tf_type.resource>
  "tf.Assert"(%ok) : (tensor<i1>) -> ()
  %exp = "tf.Exp"(%x) : (tensor<8xf32>) -> tensor<8xf32>
  "tf.AssignVariableOp"(%a, %exp) : (tensor<!tf_type.resource>, tensor<8xf32>) -> ()
  %first = "tf.ReadVariableOp"(%a) : (tensor<!tf_type.resource>) -> tensor<8xf32>
  %second = "tf.ReadVariableOp"(%b) : (tensor<!tf_type.resource>) -> tensor<8xf32>
  return %first, %second : tensor<8xf32>, tensor<8xf32>
}
