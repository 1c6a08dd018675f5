module {
  func.func @main(%arg0: tensor<2xf32>, %arg1: tensor<*xi1>, %arg2: tensor<i32>) -> tensor<*xf32> {
    %0 = tf_executor.graph {
      %1 = tf_executor.ControlTrigger {}
      %output, %token, %control = tf_executor.NextIteration.Source : tensor<*xf32>
      %output_0, %control_1 = tf_executor.Enter %arg0, %1 frame "loop" parallel_iterations 4 constant : (tensor<2xf32>, !tf_executor.control) -> (tensor<*xf32>, !tf_executor.control)
      %output_2, %value_index, %control_3 = tf_executor.Merge %output_0, %output : tensor<*xf32> {N = 2 : i64}
      %output_4, %control_5 = tf_executor.LoopCond %arg1 : (tensor<*xi1>) -> (tensor<i1>, !tf_executor.control)
      %falseOutput, %trueOutput, %control_6 = tf_executor.Switch %output_2, %output_4, %1 : tensor<*xf32>
      %outputs, %control_7 = tf_executor.island(%1, %control_6) wraps "tf.Neg"(%trueOutput) {device = ""} : (tensor<*xf32>) -> tensor<*xf32>
      tf_executor.NextIteration.Sink[%token] %outputs, %1 : tensor<*xf32>
      %output_8, %control_9 = tf_executor.Exit %falseOutput : tensor<*xf32>
      %outputs_10:3, %control_11 = tf_executor._SwitchN %arg0, %arg2 of 3 (%control_9) : tensor<2xf32>
      %output_12, %value_index_13, %control_14 = tf_executor.Merge %outputs_10#0, %outputs_10#1, %outputs_10#2 : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2xf32>, tensor<i32>, !tf_executor.control)
      %output_15, %control_16 = "tf_executor.Exit"(%output_12) : (tensor<2xf32>) -> (tensor<*xf32>, !tf_executor.control)
      %outputs_17, %control_18 = tf_executor.island {
        %3 = "tf.Abs"(%output_15) : (tensor<*xf32>) -> tensor<*xf32>
        %4 = "tf.AddV2"(%3, %output_8) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
        tf_executor.yield %4 : tensor<*xf32>
      } {note = "two ops"}
      %control_19 = tf_executor.island wraps "tf.NoOp"() : () -> ()
      %2 = tf_executor.ControlTrigger %control_18, %control_19
      tf_executor.fetch %outputs_17, %2 : tensor<*xf32>, !tf_executor.control
    }
    return %0 : tensor<*xf32>
  }
}
