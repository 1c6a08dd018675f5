// passes: optimize-int-graph, dce

// Two offsets become one.
func.func @joined(%x: tensor<2xi32>) -> tensor<2xi32> {
  %a = "tf.Const"() {value = dense<7> : tensor<i32>} : () -> tensor<i32>
  %b = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %y = "tf.Sub"(%x, %a) : (tensor<2xi32>, tensor<i32>) -> tensor<2xi32>
  %z = "tf.AddV2"(%y, %b) : (tensor<2xi32>, tensor<i32>) -> tensor<2xi32>
  return %z : tensor<2xi32>
}

// Floats would round differently.
func.func @kept(%x: tensor<2xf32>) -> tensor<2xf32> {
  %a = "tf.Const"() {value = dense<7.0> : tensor<f32>} : () -> tensor<f32>
  %y = "tf.AddV2"(%x, %a) : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  %z = "tf.AddV2"(%y, %a) : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  return %z : tensor<2xf32>
}
