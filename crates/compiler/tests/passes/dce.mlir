// passes: dce

// Unused chains and reads go, also in regions. Calls and unknown ops stay, with what they use.
func.func @main(%v: tensor<!tf_type.resource>) {
  %dead = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %also_dead = "tf.Identity"(%dead) : (tensor<f32>) -> tensor<f32>
  %read = "tf.ReadVariableOp"(%v) {dtype = f32} : (tensor<!tf_type.resource>) -> tensor<f32>
  %captured = "tf.Const"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %unused = "my.scope"() ({
    %inner = "tf.Identity"(%read) : (tensor<f32>) -> tensor<f32>
    "my.end"(%captured) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  "tf.NoOp"() : () -> ()
  "tf.StatefulPartitionedCall"() {f = @effect} : () -> ()
  return
}

func.func private @effect()
