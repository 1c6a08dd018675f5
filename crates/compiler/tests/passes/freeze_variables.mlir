// passes: freeze-variables,dce
// Both reads of `weights` become one constant. `counter` may be written, so it stays, and has its shape
// only until then.
func.func @main() -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) {
  %weights = "tf.VarHandleOp"() {shared_name = "weights"} : () -> tensor<!tf_type.resource>
  %counter = "tf.VarHandleOp"() {shared_name = "counter"} : () -> tensor<!tf_type.resource>
  %0 = "tf.ReadVariableOp"(%weights) {dtype = f32} : (tensor<!tf_type.resource>) -> tensor<*xf32>
  %1 = "tf.ReadVariableOp"(%weights) {dtype = f32} : (tensor<!tf_type.resource>) -> tensor<*xf32>
  %2 = "tf.ReadVariableOp"(%counter) {dtype = f32} : (tensor<!tf_type.resource>) -> tensor<*xf32>
  "other.write"(%counter, %2) : (tensor<!tf_type.resource>, tensor<*xf32>) -> ()
  %3 = "tf.ReadVariableOp"(%counter) {dtype = f32} : (tensor<!tf_type.resource>) -> tensor<*xf32>
  return %0, %1, %3 : tensor<*xf32>, tensor<*xf32>, tensor<*xf32>
}
