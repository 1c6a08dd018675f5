// passes: input-lowering-metrics-pass,tfxla-verify-legalization
func.func @main(%x: tensor<4xi1>) -> tensor<?x1xi64> {
  %0 = "tf.Where"(%x) : (tensor<4xi1>) -> tensor<?x1xi64>
  return %0 : tensor<?x1xi64>
}
