// passes: tf-executor-to-functional-conversion
func.func @main(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %results:2 = tf_executor.graph {
    %first = tf_executor.island wraps "tf.First"() : () -> ()
    %pair:3 = tf_executor.island(%first) {
      %second = "tf.Second"(%x) : (tensor<f32>) -> tensor<f32>
      tf_executor.yield %x, %second : tensor<f32>, tensor<f32>
    }
    %scoped:2 = tf_executor.island wraps "my.scope"() ({
      %inner = tf_executor.graph {
        %third:2 = tf_executor.island(%first) wraps "tf.Third"(%pair#1) : (tensor<f32>) -> tensor<f32>
        tf_executor.fetch %third#0 : tensor<f32>
      }
      "my.end"(%inner) : (tensor<f32>) -> ()
    }) : () -> tensor<f32>
    tf_executor.fetch %scoped#0, %pair#0, %first : tensor<f32>, tensor<f32>, !tf_executor.control
  }
  return %results#0, %results#1 : tensor<f32>, tensor<f32>
}
