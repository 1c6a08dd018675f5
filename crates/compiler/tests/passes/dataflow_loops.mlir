// passes: tf-executor-control-flow-to-regions,tf-executor-to-functional-conversion
func.func @plain(%x: tensor<*xf32>, %limit: tensor<*xf32>) -> tensor<*xf32> {
  %result = tf_executor.graph {
    %next:3 = tf_executor.NextIteration.Source : tensor<*xf32>
    %first:2 = tf_executor.Enter %x frame "loop" : tensor<*xf32>
    %bound:2 = tf_executor.Enter %limit frame "loop" constant : tensor<*xf32>
    %value:3 = tf_executor.Merge %first#0, %next#0 : tensor<*xf32>
    %size:2 = tf_executor.island wraps "tf.Abs"(%value#0) : (tensor<*xf32>) -> tensor<*xf32>
    %less:2 = tf_executor.island wraps "tf.Less"(%size#0, %bound#0) : (tensor<*xf32>, tensor<*xf32>) -> tensor<i1>
    %again:2 = tf_executor.LoopCond %less#0 : tensor<i1>
    %sides:3 = tf_executor.Switch %value#0, %again#0 : tensor<*xf32>
    %last:2 = tf_executor.Exit %sides#0 : tensor<*xf32>
    %product:2 = tf_executor.island wraps "tf.Mul"(%sides#1, %bound#0) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
    tf_executor.NextIteration.Sink[%next#1] %product#0 : tensor<*xf32>
    tf_executor.fetch %last#0 : tensor<*xf32>
  }
  return %result : tensor<*xf32>
}
// The body uses a value that the test has computed.
func.func @shared(%x: tensor<*xf32>, %limit: tensor<*xf32>) -> tensor<*xf32> {
  %result = tf_executor.graph {
    %next:3 = tf_executor.NextIteration.Source : tensor<*xf32>
    %first:2 = tf_executor.Enter %x frame "loop" : tensor<*xf32>
    %bound:2 = tf_executor.Enter %limit frame "loop" constant : tensor<*xf32>
    %value:3 = tf_executor.Merge %first#0, %next#0 : tensor<*xf32>
    %size:2 = tf_executor.island wraps "tf.Abs"(%value#0) : (tensor<*xf32>) -> tensor<*xf32>
    %less:2 = tf_executor.island wraps "tf.Less"(%size#0, %bound#0) : (tensor<*xf32>, tensor<*xf32>) -> tensor<i1>
    %again:2 = tf_executor.LoopCond %less#0 : tensor<i1>
    %sides:3 = tf_executor.Switch %value#0, %again#0 : tensor<*xf32>
    %last:2 = tf_executor.Exit %sides#0 : tensor<*xf32>
    %product:2 = tf_executor.island wraps "tf.Mul"(%sides#1, %size#0) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
    tf_executor.NextIteration.Sink[%next#1] %product#0 : tensor<*xf32>
    tf_executor.fetch %last#0 : tensor<*xf32>
  }
  return %result : tensor<*xf32>
}
