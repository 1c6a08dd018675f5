// passes: tf-executor-control-flow-to-regions,tf-executor-to-functional-conversion
// A conditional is one op, although a node outside it and a Merge stand among its nodes.
func.func @neat(%x: tensor<*xf32>, %p: tensor<i1>) -> (tensor<*xf32>, tensor<*xf32>) {
  %results:2 = tf_executor.graph {
    %sides:3 = tf_executor.Switch %x, %p : tensor<*xf32>
    %negated:2 = tf_executor.island wraps "tf.Neg"(%sides#1) : (tensor<*xf32>) -> tensor<*xf32>
    %first:3 = tf_executor.Merge %sides#0, %negated#0 : tensor<*xf32>
    %outside:2 = tf_executor.island wraps "tf.Exp"(%x) : (tensor<*xf32>) -> tensor<*xf32>
    %more:3 = tf_executor.Switch %outside#0, %p : tensor<*xf32>
    %one:2 = tf_executor.island(%negated#1) wraps "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<*xf32>
    %squared:2 = tf_executor.island wraps "tf.Square"(%more#0) : (tensor<*xf32>) -> tensor<*xf32>
    %second:3 = tf_executor.Merge %squared#0, %one#0 : tensor<*xf32>
    tf_executor.fetch %first#0, %second#0 : tensor<*xf32>, tensor<*xf32>
  }
  return %results#0, %results#1 : tensor<*xf32>, tensor<*xf32>
}
// The Merge is dead unless one of two predicates holds, and fetching it then fails.
func.func @web(%x: tensor<*xf32>, %p: tensor<i1>, %q: tensor<i1>) -> tensor<*xf32> {
  %result = tf_executor.graph {
    %by_p:3 = tf_executor.Switch %x, %p : tensor<*xf32>
    %by_q:3 = tf_executor.Switch %x, %q : tensor<*xf32>
    %negated:2 = tf_executor.island wraps "tf.Neg"(%by_p#1) : (tensor<*xf32>) -> tensor<*xf32>
    %never:2 = tf_executor.island wraps "tf.Mul"(%by_q#0, %by_q#1) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
    %any:3 = tf_executor.Merge %negated#0, %by_q#1, %never#0 : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> (tensor<*xf32>, tensor<i32>, !tf_executor.control)
    tf_executor.fetch %any#0 : tensor<*xf32>
  }
  return %result : tensor<*xf32>
}
func.func @cases(%x: tensor<*xf32>, %index: tensor<i32>) -> tensor<i32> {
  %result = tf_executor.graph {
    %sides:4 = tf_executor._SwitchN %x, %index of 3 : tensor<*xf32>
    %any:3 = tf_executor.Merge %sides#2, %sides#0, %sides#1 : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> (tensor<*xf32>, tensor<i32>, !tf_executor.control)
    tf_executor.fetch %any#1 : tensor<i32>
  }
  return %result : tensor<i32>
}
