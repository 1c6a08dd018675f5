module {
  func.func @main(%arg0: tensor<2xf32>) -> (tensor<*xi32>, tensor<2xf32>, tensor<*xi32>) attributes {tf.entry_function = {control_outputs = "ready", inputs = "x", outputs = "y:0,x:0,y"}} {
    %0:3 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.VarHandleOp"() {container = "", dtype = i32, shared_name = "handle"} : () -> tensor<*x!tf_type.resource<tensor<*xi32>>>
      %outputs_0:2, %control_1 = tf_executor.island wraps "tf.StatefulPartitionedCall"(%arg0, %outputs) <{config = "", config_proto = "", executor_type = "", f = @outer}> {Tin = [f32, !tf_type.resource], Tout = [f32, i32]} : (tensor<2xf32>, tensor<*x!tf_type.resource<tensor<*xi32>>>) -> (tensor<*xf32>, tensor<*xi32>)
      %control_2 = tf_executor.island wraps "tf.NoOp"() : () -> ()
      %outputs_3, %control_4 = tf_executor.island(%control_2) wraps "tf.Identity"(%outputs_0#1) {T = i32} : (tensor<*xi32>) -> tensor<*xi32>
      tf_executor.fetch %outputs_3, %arg0, %outputs_3, %control_2 : tensor<*xi32>, tensor<2xf32>, tensor<*xi32>, !tf_executor.control
    }
    return %0#0, %0#1, %0#2 : tensor<*xi32>, tensor<2xf32>, tensor<*xi32>
  }
  func.func private @outer(%arg0: tensor<*xf32>, %arg1: tensor<*x!tf_type.resource>) -> (tensor<*xf32>, tensor<*xi32>) {
    %0:2 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.LegacyCall"() <{f = @main_}> {Tin = [], Tout = [i64]} : () -> tensor<*xi64>
      %outputs_0, %control_1 = tf_executor.island wraps "tf.ReadVariableOp"(%arg1) {dtype = i32} : (tensor<*x!tf_type.resource>) -> tensor<*xi32>
      %outputs_2:2, %control_3 = tf_executor.island wraps "tf.IdentityN"(%outputs, %outputs_0) {T = [i64, i32]} : (tensor<*xi64>, tensor<*xi32>) -> (tensor<*xi64>, tensor<*xi32>)
      %control_4 = tf_executor.island(%control_1) wraps "tf.NoOp"() : () -> ()
      tf_executor.fetch %arg0, %outputs_2#1, %control_4 : tensor<*xf32>, tensor<*xi32>, !tf_executor.control
    }
    return %0#0, %0#1 : tensor<*xf32>, tensor<*xi32>
  }
  func.func private @main_() -> tensor<*xi64> {
    %0 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Const"() <{value = dense<2> : tensor<2xi64>}> {dtype = i64} : () -> tensor<*xi64>
      tf_executor.fetch %outputs : tensor<*xi64>
    }
    return %0 : tensor<*xi64>
  }
}
