// passes: tfr-decompose,tfr-raise-to-tf

tfr.func @tf__power(%x: !tfr.tensor, %n: i64 {tfr.name = "n", tfr.default = 3}) -> !tfr.tensor {
  %one = arith.constant 1 : index
  %end = arith.index_cast %n : i64 to index
  %y = scf.for %i = %one to %end step %one iter_args(%product = %x) -> !tfr.tensor {
    %next = tfr.call @tf__mul(%product, %x) : (!tfr.tensor, !tfr.tensor) -> !tfr.tensor
    scf.yield %next : !tfr.tensor
  }
  %zero = arith.constant 0 : i64
  %is_constant = arith.cmpi eq, %n, %zero : i64
  %z = scf.if %is_constant -> !tfr.tensor {
    %ones = tfr.call @tf__ones_like(%x) : (!tfr.tensor) -> !tfr.tensor
    scf.yield %ones : !tfr.tensor
  } else {
    scf.yield %y : !tfr.tensor
  }
  tfr.return %z : !tfr.tensor
}

func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<*xf32>) {
  %cube = "tf.Power"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %ones = "tf.Power"(%x) {n = 0} : (tensor<2xf32>) -> tensor<*xf32>
  return %cube, %ones : tensor<2xf32>, tensor<*xf32>
}
