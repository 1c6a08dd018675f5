// passes: tf-executor-to-functional-conversion
func.func @main(%x: tensor<f32>, %p: tensor<i1>) {
  tf_executor.graph {
    %sides:3 = tf_executor.Switch %x, %p : tensor<f32> loc(fused["Switch:", "cond/Switch"])
  }
  return
}
