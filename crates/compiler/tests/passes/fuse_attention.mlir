// passes: expand,fold-constants,dce,fuse,dce,fuse-attention,dce
func.func @masked(%q: tensor<?x2x?x4xf32>, %k: tensor<?x2x4x?xf32>, %v: tensor<?x2x?x4xf32>, %visible: tensor<?x1x1x?xi1>) -> tensor<*xf32> {
  %low = "tf.Const"() {value = dense<-1.0e9> : tensor<f32>} : () -> tensor<f32>
  %true = "tf.Const"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %logits = "tf.BatchMatMulV2"(%q, %k) : (tensor<?x2x?x4xf32>, tensor<?x2x4x?xf32>) -> tensor<*xf32>
  %shape = "tf.Shape"(%logits) : (tensor<*xf32>) -> tensor<*xi32>
  %ones = "tf.Fill"(%shape, %true) : (tensor<*xi32>, tensor<i1>) -> tensor<*xi1>
  %mask = "tf.LogicalAnd"(%ones, %visible) : (tensor<*xi1>, tensor<?x1x1x?xi1>) -> tensor<*xi1>
  %masked = "tf.SelectV2"(%mask, %logits, %low) : (tensor<*xi1>, tensor<*xf32>, tensor<f32>) -> tensor<*xf32>
  %weights = "tf.Softmax"(%masked) : (tensor<*xf32>) -> tensor<*xf32>
  %result = "tf.BatchMatMulV2"(%weights, %v) : (tensor<*xf32>, tensor<?x2x?x4xf32>) -> tensor<*xf32>
  return %result : tensor<*xf32>
}

func.func @weights_are_returned(%q: tensor<9x4xf32>, %k: tensor<4x9xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %logits = "tf.MatMul"(%q, %k) : (tensor<9x4xf32>, tensor<4x9xf32>) -> tensor<*xf32>
  %weights = "tf.Tanh"(%logits) : (tensor<*xf32>) -> tensor<*xf32>
  %result = "tf.MatMul"(%weights, %q) : (tensor<*xf32>, tensor<9x4xf32>) -> tensor<*xf32>
  return %weights, %result : tensor<*xf32>, tensor<*xf32>
}
