module {
  func.func @main(%arg0: tensor<f32> {tf._user_specified_name = "x"}, %arg1: tensor<i1>) -> (tensor<f32> {tf.device = ""}) attributes {tf.entry_function = {inputs = "x,p"}} {
    %0:2 = call @twice(%arg0) {note} : (tensor<f32>) -> (tensor<f32>, tensor<f32>)
    %1 = "tf.IfRegion"(%arg1) <{is_stateless = true}> ({
      %3:2 = func.call @twice(%0#0) : (tensor<f32>) -> (tensor<f32>, tensor<f32>)
      "tf.Yield"(%3#1) : (tensor<f32>) -> ()
    }, {
      "tf.Yield"(%0#1) : (tensor<f32>) -> ()
    }) : (tensor<i1>) -> tensor<f32>
    %2 = "tf.WhileRegion"(%1) <{is_stateless = true}> ({
    ^bb0(%arg2: tensor<f32>):
      "tf.Yield"(%arg1) : (tensor<i1>) -> ()
    }, {
    ^bb0(%arg2: tensor<f32>):
      "tf.Yield"(%arg2) : (tensor<f32>) -> ()
    }) : (tensor<f32>) -> tensor<f32>
    return %2 : tensor<f32>
  }
  func.func private @twice(%arg0: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
    return %arg0, %arg0 : tensor<f32>, tensor<f32>
  }
  module @inner {
    func.func @twice() {
      call @twice() : () -> ()
      return
    }
  }
}
