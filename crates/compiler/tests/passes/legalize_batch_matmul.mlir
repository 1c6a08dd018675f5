// passes: xla-legalize-tf,tfxla-verify-legalization
func.func @fixed(%a: tensor<1x4x2xf32>, %b: tensor<3x2x4xf32>) -> tensor<3x4x4xf32> {
  %0 = "tf.BatchMatMulV2"(%a, %b) : (tensor<1x4x2xf32>, tensor<3x2x4xf32>) -> tensor<3x4x4xf32>
  return %0 : tensor<3x4x4xf32>
}
func.func @open(%a: tensor<?x4x2xf32>, %b: tensor<?x2x4xf32>) -> tensor<?x4x4xf32> {
  %0 = "tf.BatchMatMulV2"(%a, %b) : (tensor<?x4x2xf32>, tensor<?x2x4xf32>) -> tensor<?x4x4xf32>
  return %0 : tensor<?x4x4xf32>
}
