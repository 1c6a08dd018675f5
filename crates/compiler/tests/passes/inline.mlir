// passes: inline,symbol-dce

// Every kind of call, nested and repeated. An identity bridges types of different precision.
func.func @main(%x: tensor<2xf32>, %p: tensor<i1>) -> tensor<*xf32> {
  %a = "tf.StatefulPartitionedCall"(%x, %p) {f = @outer} : (tensor<2xf32>, tensor<i1>) -> tensor<2xf32>
  %b = "tf.LegacyCall"(%a) {f = @negate} : (tensor<2xf32>) -> tensor<*xf32>
  %c = call @external(%b) : (tensor<*xf32>) -> tensor<*xf32>
  %d = "tf.If"(%p, %c) {then_branch = @branch, else_branch = @branch} : (tensor<i1>, tensor<*xf32>) -> tensor<*xf32>
  return %d : tensor<*xf32>
}

func.func private @outer(%x: tensor<2xf32>, %p: tensor<i1>) -> tensor<2xf32> {
  %swapped:2 = call @swap(%x, %p) : (tensor<2xf32>, tensor<i1>) -> (tensor<i1>, tensor<2xf32>)
  %looped = "my.loop"(%swapped#1) ({
  ^bb0(%carried: tensor<2xf32>):
    %once = "tf.PartitionedCall"(%carried) {f = #tf_type.func<@negate, {}>} : (tensor<2xf32>) -> tensor<2xf32>
    %twice = func.call @negate(%once) : (tensor<2xf32>) -> tensor<2xf32>
    "my.next"(%swapped#0, %twice) : (tensor<i1>, tensor<2xf32>) -> ()
  }) : (tensor<2xf32>) -> tensor<2xf32>
  return %looped : tensor<2xf32>
}

func.func private @branch(%x: tensor<*xf32>) -> tensor<*xf32> {
  %y = "tf.PartitionedCall"(%x) {f = @negate} : (tensor<*xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

func.func private @swap(%x: tensor<2xf32>, %p: tensor<i1>) -> (tensor<i1>, tensor<2xf32>) {
  return %p, %x : tensor<i1>, tensor<2xf32>
}

func.func private @negate(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

func.func private @external(tensor<*xf32>) -> tensor<*xf32>
