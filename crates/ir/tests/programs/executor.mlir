module {
  func.func @main(%arg0: tensor<2xf32>, %arg1: tensor<*xi1>, %arg2: tensor<i32>) -> tensor<*xf32> {
    %0 = tf_executor.graph {
      %1 = tf_executor.ControlTrigger {}
      %2:3 = tf_executor.NextIteration.Source : tensor<*xf32>
      %3:2 = tf_executor.Enter %arg0, %1 frame "loop" parallel_iterations 4 constant : (tensor<2xf32>, !tf_executor.control) -> (tensor<*xf32>, !tf_executor.control)
      %4:3 = tf_executor.Merge %3#0, %2#0 : tensor<*xf32> {N = 2 : i64}
      %5:2 = tf_executor.LoopCond %arg1 : (tensor<*xi1>) -> (tensor<i1>, !tf_executor.control)
      %6:3 = tf_executor.Switch %4#0, %5#0, %1 : tensor<*xf32>
      %7:2 = tf_executor.island(%1, %6#2) wraps "tf.Neg"(%6#1) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      tf_executor.NextIteration.Sink[%2#1] %7#0, %1 : tensor<*xf32>
      %8:2 = tf_executor.Exit %6#0 : tensor<*xf32>
      %9:4 = tf_executor._SwitchN %arg0, %arg2 of 3 (%8#1) : tensor<2xf32>
      %10:3 = tf_executor.Merge %9#0, %9#1, %9#2 : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2xf32>, tensor<i32>, !tf_executor.control)
      %11:2 = "tf_executor.Exit"(%10#0) : (tensor<2xf32>) -> (tensor<*xf32>, !tf_executor.control)
      %12:2 = tf_executor.island {
        %15 = "tf.Abs"(%11#0) : (tensor<*xf32>) -> tensor<*xf32>
        %16 = "tf.AddV2"(%15, %8#0) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
        tf_executor.yield %16 : tensor<*xf32>
      } {note = "two ops"}
      %13 = tf_executor.island wraps "tf.NoOp"() : () -> ()
      %14 = tf_executor.ControlTrigger %12#1, %13
      tf_executor.fetch %12#0, %14 : tensor<*xf32>, !tf_executor.control
    }
    return %0 : tensor<*xf32>
  }
}
