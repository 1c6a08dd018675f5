// passes: inline,symbol-dce,name-random-streams
// Each copy of a node has a sequence of its own.
func.func private @noise(%shape: tensor<1xi32>) -> tensor<*xf32> {
  %noise = "tf.RandomUniform"(%shape) {dtype = f32, seed = 7 : i64} : (tensor<1xi32>) -> tensor<*xf32> loc(fused["RandomUniform:", "noise"])
  return %noise : tensor<*xf32>
}
func.func @main(%shape: tensor<1xi32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %first = func.call @noise(%shape) : (tensor<1xi32>) -> tensor<*xf32>
  %second = func.call @noise(%shape) : (tensor<1xi32>) -> tensor<*xf32>
  return %first, %second : tensor<*xf32>, tensor<*xf32>
}
