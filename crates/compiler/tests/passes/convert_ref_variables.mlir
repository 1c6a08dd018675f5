// passes: tf-convert-ref-variables,expand,dce
// The assignment's result is the variable again, and the sum reads the identity after the assignment.
func.func @main(%x: tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %v = "tf.VariableV2"() {dtype = f32, shared_name = "v"} : () -> tensor<*xf32>
  %alias = "tf.Identity"(%v) {T = f32} : (tensor<*xf32>) -> tensor<*xf32>
  %again = "tf.Assign"(%v, %x) {T = f32} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %sum = "tf.AddV2"(%alias, %x) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return %sum, %again : tensor<*xf32>, tensor<*xf32>
}
