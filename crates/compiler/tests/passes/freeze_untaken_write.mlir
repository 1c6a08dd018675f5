// passes: freeze-variables,dce
// The only write to `weights` is in a branch that is never taken.
func.func @main(%x: tensor<2xf32>) -> tensor<*xf32> {
  %weights = "tf.VarHandleOp"() {shared_name = "weights"} : () -> tensor<!tf_type.resource>
  %training = "tf.Const"() {value = dense<false> : tensor<i1>} : () -> tensor<i1>
  "tf.IfRegion"(%training) ({
    "tf.AssignVariableOp"(%weights, %x) : (tensor<!tf_type.resource>, tensor<2xf32>) -> ()
    "tf.Yield"() : () -> ()
  }, {
    "tf.Yield"() : () -> ()
  }) : (tensor<i1>) -> ()
  %0 = "tf.ReadVariableOp"(%weights) {dtype = f32} : (tensor<!tf_type.resource>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
