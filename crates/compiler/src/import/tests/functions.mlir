module {
  func.func @main(%arg0: tensor<2xf32>) -> (tensor<*xi32>, tensor<2xf32>, tensor<*xi32>) attributes {tf.entry_function = {control_outputs = "ready", inputs = "x", outputs = "y:0,x:0,y"}} {
    %0:3 = tf_executor.graph {
      %1:2 = tf_executor.island wraps "tf.VarHandleOp"() {container = "", dtype = i32, shared_name = "handle"} : () -> tensor<*x!tf_type.resource<tensor<*xi32>>>
      %2:3 = tf_executor.island wraps "tf.StatefulPartitionedCall"(%arg0, %1#0) {Tin = [f32, !tf_type.resource], Tout = [f32, i32], config = "", config_proto = "", executor_type = "", f = @outer} : (tensor<2xf32>, tensor<*x!tf_type.resource<tensor<*xi32>>>) -> (tensor<*xf32>, tensor<*xi32>)
      %3 = tf_executor.island wraps "tf.NoOp"() : () -> ()
      %4:2 = tf_executor.island(%3) wraps "tf.Identity"(%2#1) {T = i32} : (tensor<*xi32>) -> tensor<*xi32>
      tf_executor.fetch %4#0, %arg0, %4#0, %3 : tensor<*xi32>, tensor<2xf32>, tensor<*xi32>, !tf_executor.control
    }
    return %0#0, %0#1, %0#2 : tensor<*xi32>, tensor<2xf32>, tensor<*xi32>
  }
  func.func private @outer(%arg0: tensor<*xf32>, %arg1: tensor<*x!tf_type.resource>) -> (tensor<*xf32>, tensor<*xi32>) {
    %0:2 = tf_executor.graph {
      %1:2 = tf_executor.island wraps "tf.LegacyCall"() {Tin = [], Tout = [i64], f = @main_} : () -> tensor<*xi64>
      %2:2 = tf_executor.island wraps "tf.ReadVariableOp"(%arg1) {dtype = i32} : (tensor<*x!tf_type.resource>) -> tensor<*xi32>
      %3:3 = tf_executor.island wraps "tf.IdentityN"(%1#0, %2#0) {T = [i64, i32]} : (tensor<*xi64>, tensor<*xi32>) -> (tensor<*xi64>, tensor<*xi32>)
      %4 = tf_executor.island(%2#1) wraps "tf.NoOp"() : () -> ()
      tf_executor.fetch %arg0, %3#1, %4 : tensor<*xf32>, tensor<*xi32>, !tf_executor.control
    }
    return %0#0, %0#1 : tensor<*xf32>, tensor<*xi32>
  }
  func.func private @main_() -> tensor<*xi64> {
    %0 = tf_executor.graph {
      %1:2 = tf_executor.island wraps "tf.Const"() {dtype = i64, value = dense<2> : tensor<2xi64>} : () -> tensor<*xi64>
      tf_executor.fetch %1#0 : tensor<*xi64>
    }
    return %0 : tensor<*xi64>
  }
}
