// passes: tf-region-control-flow-to-functional
// What a region uses from outside becomes an argument, which a loop carries. Constants are copied.
func.func @main(%x: tensor<f32>, %limit: tensor<f32>, %flag: tensor<i1>) -> tensor<f32> {
  %two = "tf.Const"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "tf.WhileRegion"(%x) ({
  ^bb0(%y: tensor<f32>):
    %less = "tf.Less"(%y, %limit) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "tf.Yield"(%less) : (tensor<i1>) -> ()
  }, {
  ^bb0(%y: tensor<f32>):
    %next = "tf.IfRegion"(%flag) ({
      %double = "tf.Mul"(%y, %two) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "tf.Yield"(%double) : (tensor<f32>) -> ()
    }, {
      "tf.Yield"(%limit) : (tensor<f32>) -> ()
    }) {is_stateless = true} : (tensor<i1>) -> tensor<f32>
    "tf.Yield"(%next) : (tensor<f32>) -> ()
  }) {is_stateless = true} : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
