// passes: cse

// Merging the constants makes their users equal. Annotations do not count, but bits and types do.
func.func @equal() {
  %a = "tf.Const"() {value = dense<0.0> : tensor<2xf32>, _note = "a"} : () -> tensor<2xf32>
  %b = "tf.Const"() {value = dense<[0.0, 0.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %negative = "tf.Const"() {value = dense<-0.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %c = "tf.Identity"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  %d = "tf.Identity"(%b) : (tensor<2xf32>) -> tensor<2xf32>
  %unranked = "tf.Identity"(%b) : (tensor<2xf32>) -> tensor<*xf32>
  "my.use"(%negative, %c, %d, %unranked) : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<*xf32>) -> ()
  return
}

func.func @effects(%v: tensor<!tf_type.resource>) {
  %a = "tf.ReadVariableOp"(%v) {dtype = f32} : (tensor<!tf_type.resource>) -> tensor<f32>
  %b = "my.unknown"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
  %c = "my.unknown"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
  %d = "tf.ReadVariableOp"(%v) {dtype = f32} : (tensor<!tf_type.resource>) -> tensor<f32>
  return
}

// A region sees the ops before it, but not those of its sibling. An unknown op's region may be isolated.
func.func @scopes(%x: tensor<i1>) -> tensor<i1> {
  %outer = "tf.Identity"(%x) : (tensor<i1>) -> tensor<i1>
  %chosen = "tf.IfRegion"(%x) ({
    %again = "tf.Identity"(%x) : (tensor<i1>) -> tensor<i1>
    %first = "tf.Snapshot"(%again) : (tensor<i1>) -> tensor<i1>
    "tf.Yield"(%first) : (tensor<i1>) -> ()
  }, {
    %second = "tf.Snapshot"(%outer) : (tensor<i1>) -> tensor<i1>
    "tf.Yield"(%second) : (tensor<i1>) -> ()
  }) {is_stateless = true} : (tensor<i1>) -> tensor<i1>
  "my.scope"() ({
    %kept = "tf.Identity"(%x) : (tensor<i1>) -> tensor<i1>
    "my.end"(%kept) : (tensor<i1>) -> ()
  }) : () -> ()
  %third = "tf.Snapshot"(%outer) : (tensor<i1>) -> tensor<i1>
  return %third : tensor<i1>
}

// These differ only in the middle, which a tensor's own hash does not read.
func.func @same_ends() {
  %a = "tf.Const"() {value = dense<[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]> : tensor<33xi64>} : () -> tensor<33xi64>
  %b = "tf.Const"() {value = dense<[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]> : tensor<33xi64>} : () -> tensor<33xi64>
  %c = "tf.Const"() {value = dense<[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]> : tensor<33xi64>} : () -> tensor<33xi64>
  "my.use"(%a, %b, %c) : (tensor<33xi64>, tensor<33xi64>, tensor<33xi64>) -> ()
  return
}
