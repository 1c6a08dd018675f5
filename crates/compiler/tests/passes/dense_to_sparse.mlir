// passes: tfl-dense-to-sparse

func.func @main(%x: tensor<1x2xf32>) -> tensor<1x8xf32> {
  %w = "tf.Const"() {value = dense<[[0., 0., 0., 0., 1., 2., 3., 4.], [0., 0., 0., 0., 0., 0., 0., 0.]]> : tensor<2x8xf32>} : () -> tensor<2x8xf32>
  %y = "tf.MatMul"(%x, %w) : (tensor<1x2xf32>, tensor<2x8xf32>) -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}
