// passes: forward-invariants,dce,freeze-variables,dce
// `weights` is gathered from through an identity, and used as a TF1 reference. No op of ours appears.
func.func @gather(%at: tensor<i32>) -> tensor<*xf32> {
  %0 = "tf.VarHandleOp"() {shared_name = "weights"} : () -> tensor<!tf_type.resource>
  %1 = "tf.Identity"(%0) : (tensor<!tf_type.resource>) -> tensor<*x!tf_type.resource>
  %2 = "tf.ResourceGather"(%1, %at) {dtype = f32} : (tensor<*x!tf_type.resource>, tensor<i32>) -> tensor<*xf32>
  return %2 : tensor<*xf32>
}
func.func @references() -> tensor<*xf32> {
  %0 = "tf.VariableV2"() {shared_name = "weights"} : () -> tensor<*xf32>
  %1 = "tf.VariableV2"() {shared_name = "counter"} : () -> tensor<*xf32>
  %2 = "tf.AssignAdd"(%1, %0) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return %2 : tensor<*xf32>
}
