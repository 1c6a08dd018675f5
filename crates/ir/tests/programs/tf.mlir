module attributes {tf_saved_model.semantics} {
  "tf_saved_model.global_tensor"() <{is_mutable, sym_name = "weight", type = tensor<?xf32>, value = dense<[1.000000e+00, 2.000000e+00]> : tensor<2xf32>}> : () -> ()
  "tf_saved_model.asset"() <{filename = "words.txt", sym_name = "words"}> : () -> ()
  "tf_saved_model.session_initializer"() <{initializers = [@setup]}> : () -> ()
  func.func @setup(%arg0: tensor<!tf_type.string> {tf_saved_model.bound_input = @words}) attributes {tf_saved_model.exported_names = ["setup"], tf_saved_model.initializer_type = "init_op"} {
    return
  }
  func.func @serve(%arg0: tensor<i32> {tf_saved_model.index_path = ["n", 0]}, %arg1: tensor<!tf_type.resource<tensor<?xf32>>> {tf_saved_model.bound_input = @weight}) -> (tensor<i32> {tf_saved_model.index_path = []}) attributes {tf_saved_model.exported_names = ["serve"]} {
    %cst = "tf.Const"() <{value = dense<1> : tensor<i32>}> {device = "cpu"} : () -> tensor<i32>
    %0 = "tf.If"(%arg0, %cst) <{else_branch = @same, is_stateless = true, then_branch = @same}> : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %1 = "tf.Case"(%arg0, %0) <{branches = [@same, @same], is_stateless = true}> : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %2 = "tf.While"(%1) <{body = @same, cond = @same, is_stateless = true}> : (tensor<i32>) -> tensor<i32>
    %3 = "tf.WhileRegion"(%2) <{is_stateless = true}> ({
    ^bb0(%arg2: tensor<i32>):
      %cst_0 = "tf.Const"() <{value = dense<false> : tensor<i1>}> : () -> tensor<i1>
      "tf.Yield"(%cst_0) : (tensor<i1>) -> ()
    }, {
    ^bb0(%arg2: tensor<i32>):
      "tf.Yield"(%arg2) : (tensor<i32>) -> ()
    }) : (tensor<i32>) -> tensor<i32>
    %4:2 = tf_device.replicate([%2, %3] as %arg2: tensor<i32>, %arg0 as %arg3: tensor<i32>) {n = 2 : i32} {
      %5 = "tf_device.launch"() <{device = "core"}> ({
        %6 = "tf.AddV2"(%arg2, %arg3) : (tensor<i32>, tensor<i32>) -> tensor<i32>
        tf_device.return %6 : tensor<i32>
      }) : () -> tensor<i32>
      tf_device.return %5 : tensor<i32>
    }
    return %4#1 : tensor<i32>
  }
  func.func private @same(%arg0: tensor<*xi32>) -> tensor<*xi32> {
    %c3_i32 = arith.constant 3 : i32
    %0 = arith.addi %c3_i32, %c3_i32 : i32
    %1 = arith.cmpi sge, %c3_i32, %0 : i32
    %2 = builtin.unrealized_conversion_cast to index
    return %arg0 : tensor<*xi32>
  }
}
