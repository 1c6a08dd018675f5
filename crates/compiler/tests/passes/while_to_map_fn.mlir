// passes: expand,fuse,dce,tf-mlrt-while-to-map-fn,dce
// Only the first loop becomes a map. The second reads its list, and the third changes a variable.
func.func @main(%xs: tensor<?x3xf32>, %n: tensor<i32>, %variable: tensor<!tf_type.resource>) -> (tensor<!tf_type.variant>, tensor<!tf_type.variant>, tensor<!tf_type.variant>) {
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %any = "tf.Const"() {value = dense<-1> : tensor<i32>} : () -> tensor<i32>
  %list = "tf.TensorListReserve"(%any, %n) {element_dtype = f32} : (tensor<i32>, tensor<i32>) -> tensor<!tf_type.variant>
  %0:2 = "tf.WhileRegion"(%zero, %list) ({
  ^bb0(%i: tensor<i32>, %items: tensor<!tf_type.variant>):
    %less = "tf.Less"(%i, %n) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "tf.Yield"(%less) : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: tensor<i32>, %items: tensor<!tf_type.variant>):
    %row = "tf.GatherV2"(%xs, %i, %zero) : (tensor<?x3xf32>, tensor<i32>, tensor<i32>) -> tensor<3xf32>
    %item = "tf.Exp"(%row) : (tensor<3xf32>) -> tensor<3xf32>
    %more = "tf.TensorListSetItem"(%items, %i, %item) : (tensor<!tf_type.variant>, tensor<i32>, tensor<3xf32>) -> tensor<!tf_type.variant>
    %next = "tf.AddV2"(%i, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "tf.Yield"(%next, %more) : (tensor<i32>, tensor<!tf_type.variant>) -> ()
  }) : (tensor<i32>, tensor<!tf_type.variant>) -> (tensor<i32>, tensor<!tf_type.variant>)
  %1:2 = "tf.WhileRegion"(%zero, %list) ({
  ^bb0(%i: tensor<i32>, %items: tensor<!tf_type.variant>):
    %less = "tf.Less"(%i, %n) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "tf.Yield"(%less) : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: tensor<i32>, %items: tensor<!tf_type.variant>):
    %row = "tf.TensorListGetItem"(%items, %zero, %any) {element_dtype = f32} : (tensor<!tf_type.variant>, tensor<i32>, tensor<i32>) -> tensor<3xf32>
    %item = "tf.Exp"(%row) : (tensor<3xf32>) -> tensor<3xf32>
    %more = "tf.TensorListSetItem"(%items, %i, %item) : (tensor<!tf_type.variant>, tensor<i32>, tensor<3xf32>) -> tensor<!tf_type.variant>
    %next = "tf.AddV2"(%i, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "tf.Yield"(%next, %more) : (tensor<i32>, tensor<!tf_type.variant>) -> ()
  }) : (tensor<i32>, tensor<!tf_type.variant>) -> (tensor<i32>, tensor<!tf_type.variant>)
  %2:2 = "tf.WhileRegion"(%zero, %list) ({
  ^bb0(%i: tensor<i32>, %items: tensor<!tf_type.variant>):
    %less = "tf.Less"(%i, %n) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "tf.Yield"(%less) : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: tensor<i32>, %items: tensor<!tf_type.variant>):
    %row = "tf.GatherV2"(%xs, %i, %zero) : (tensor<?x3xf32>, tensor<i32>, tensor<i32>) -> tensor<3xf32>
    %item = "tf.Exp"(%row) : (tensor<3xf32>) -> tensor<3xf32>
    "tf.AssignVariableOp"(%variable, %row) : (tensor<!tf_type.resource>, tensor<3xf32>) -> ()
    %more = "tf.TensorListSetItem"(%items, %i, %item) : (tensor<!tf_type.variant>, tensor<i32>, tensor<3xf32>) -> tensor<!tf_type.variant>
    %next = "tf.AddV2"(%i, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "tf.Yield"(%next, %more) : (tensor<i32>, tensor<!tf_type.variant>) -> ()
  }) : (tensor<i32>, tensor<!tf_type.variant>) -> (tensor<i32>, tensor<!tf_type.variant>)
  return %0#1, %1#1, %2#1 : tensor<!tf_type.variant>, tensor<!tf_type.variant>, tensor<!tf_type.variant>
}
