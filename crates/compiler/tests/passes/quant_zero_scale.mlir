// passes: expand, fold-constants

func.func @main(%x: tensor<2x!tf_type.qint8>) -> tensor<2xf32> {
  %scale = "tf.Const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %zero = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %y = "tf.UniformDequantize"(%x, %scale, %zero) {Tout = f32, quantization_min_val = -128, quantization_max_val = 127} : (tensor<2x!tf_type.qint8>, tensor<f32>, tensor<i32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
