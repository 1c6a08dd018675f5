// passes: tf-executor-graph-pruning

// Data edges, control edges and captures keep a node. Having effects does not.
func.func @edges(%x: tensor<f32>) -> tensor<f32> {
  %result = tf_executor.graph {
    %captured:2 = tf_executor.island wraps "tf.Captured"(%x) : (tensor<f32>) -> tensor<f32>
    %before = tf_executor.island wraps "tf.Before"() : () -> ()
    %dead:2 = tf_executor.island(%before) wraps "tf.Dead"(%captured#0) : (tensor<f32>) -> tensor<f32>
    %also_dead = tf_executor.ControlTrigger %dead#1
    %value:2 = tf_executor.island(%before) {
      %nested = "my.scope"() ({
        "my.end"(%captured#0) : (tensor<f32>) -> ()
      }) : () -> tensor<f32>
      tf_executor.yield %nested : tensor<f32>
    }
    %target = tf_executor.island wraps "tf.Target"() : () -> ()
    tf_executor.fetch %value#0, %target : tensor<f32>, !tf_executor.control
  }
  return %result : tensor<f32>
}

// A live source keeps its sink, and a loop that only feeds itself goes.
func.func @loops(%x: tensor<f32>) -> tensor<f32> {
  %result = tf_executor.graph {
    %live:3 = tf_executor.NextIteration.Source : tensor<f32>
    %dead:3 = tf_executor.NextIteration.Source : tensor<f32>
    %merged:3 = tf_executor.Merge %x, %live#0 : tensor<f32>
    %next:2 = tf_executor.island wraps "tf.Next"(%merged#0) : (tensor<f32>) -> tensor<f32>
    tf_executor.NextIteration.Sink[%live#1] %next#0 : tensor<f32>
    tf_executor.NextIteration.Sink[%dead#1] %dead#0 : tensor<f32>
    tf_executor.fetch %merged#0 : tensor<f32>
  }
  return %result : tensor<f32>
}

// Without tf.entry_function, main is a whole graph whose fetches are not chosen yet.
func.func @main() {
  tf_executor.graph {
    %kept = tf_executor.island wraps "tf.NoOp"() : () -> ()
  }
  return
}

func.func @checked(%x: tensor<f32>) {
  tf_executor.graph {
    %y, %a = tf_executor.island wraps "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
    %z, %b = tf_executor.island wraps "tf.CheckNumerics"(%y) {message = "y"} : (tensor<f32>) -> tensor<f32>
    %w, %c = tf_executor.island wraps "tf.Abs"(%z) : (tensor<f32>) -> tensor<f32>
  }
  return
}
