// passes: expand,fold-constants,dce,clear-unread-rows,dce
func.func @masked_and_first(%x: tensor<?x?x128xf32>, %w: tensor<16400xf32>, %b: tensor<128xf32>, %ids: tensor<?x?x1xi32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %y = "ff.Linear"(%x, %w, %b) {columns = [128], depth = [128], epilogue = [], order = [0, 1], rows = 2 : i64} : (tensor<?x?x128xf32>, tensor<16400xf32>, tensor<128xf32>) -> tensor<*xf32>
  %z = "tf.Tanh"(%y) : (tensor<*xf32>) -> tensor<*xf32>
  %mask = "tf.Cast"(%ids) {DstT = f32} : (tensor<?x?x1xi32>) -> tensor<*xf32>
  %masked = "tf.Mul"(%z, %mask) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %first = "tf.GatherV2"(%z, %zero, %one) : (tensor<*xf32>, tensor<i32>, tensor<i32>) -> tensor<*xf32>
  return %masked, %first : tensor<*xf32>, tensor<*xf32>
}

func.func @logarithm_of_zero(%x: tensor<?x?x128xf32>, %w: tensor<16400xf32>, %b: tensor<128xf32>, %mask: tensor<?x?x1xf32>) -> tensor<*xf32> {
  %y = "ff.Linear"(%x, %w, %b) {columns = [128], depth = [128], epilogue = [], order = [0, 1], rows = 2 : i64} : (tensor<?x?x128xf32>, tensor<16400xf32>, tensor<128xf32>) -> tensor<*xf32>
  %z = "tf.Log"(%y) : (tensor<*xf32>) -> tensor<*xf32>
  %masked = "tf.Mul"(%z, %mask) : (tensor<*xf32>, tensor<?x?x1xf32>) -> tensor<*xf32>
  return %masked : tensor<*xf32>
}
