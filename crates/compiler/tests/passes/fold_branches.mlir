// passes: expand,fold-constants,dce
// The first condition is known. The second branch's dead value does not blur the shape of its result.
func.func @main(%x: tensor<2xf32>, %flag: tensor<i1>) -> tensor<*xf32> {
  %no = "tf.Const"() {value = dense<false> : tensor<i1>} : () -> tensor<i1>
  %0 = "tf.IfRegion"(%no) ({
    "tf.Yield"(%x) : (tensor<2xf32>) -> ()
  }, {
    %negated = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<*xf32>
    "tf.Yield"(%negated) : (tensor<*xf32>) -> ()
  }) : (tensor<i1>) -> tensor<*xf32>
  %1 = "tf.IfRegion"(%flag) ({
    "tf.Yield"(%0) : (tensor<*xf32>) -> ()
  }, {
    %dead = "ff.Dead"() {dtype = f32} : () -> tensor<*xf32>
    "tf.Yield"(%dead) : (tensor<*xf32>) -> ()
  }) : (tensor<i1>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}
