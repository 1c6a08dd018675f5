// passes: tf-functional-control-flow-to-regions,inline,symbol-dce,expand,forward-invariants,fold-constants,dce
// The limit is only passed through, and the third value feeds nothing but itself, so one value is carried.
// Its rows grow from trip to trip, and its width stays.
func.func @main(%x: tensor<1x3xf32>, %limit: tensor<i32>) -> tensor<*xf32> {
  %0:3 = "tf.While"(%x, %limit, %x) {cond = @cond, body = @body} : (tensor<1x3xf32>, tensor<i32>, tensor<1x3xf32>) -> (tensor<*xf32>, tensor<*xi32>, tensor<*xf32>)
  return %0#0 : tensor<*xf32>
}
func.func private @cond(%x: tensor<*xf32>, %limit: tensor<*xi32>, %unused: tensor<*xf32>) -> tensor<*xi1> {
  %size = "tf.Size"(%x) : (tensor<*xf32>) -> tensor<*xi32>
  %less = "tf.Less"(%size, %limit) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi1>
  return %less : tensor<*xi1>
}
func.func private @body(%x: tensor<*xf32>, %limit: tensor<*xi32>, %unused: tensor<*xf32>) -> (tensor<*xf32>, tensor<*xi32>, tensor<*xf32>) {
  %axis = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<*xi32>
  %twice = "tf.ConcatV2"(%x, %x, %axis) : (tensor<*xf32>, tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
  %next = "tf.Exp"(%unused) : (tensor<*xf32>) -> tensor<*xf32>
  return %twice, %limit, %next : tensor<*xf32>, tensor<*xi32>, tensor<*xf32>
}
