// Where an element type depends on the path taken, an op's attribute tells it, and is checked.

// > --- Running 'mixed':
// > Tensor<type: float shape: [] values: -1.5>
func.func @mixed() {
  %c = tfrt.new.chain
  %no = tfrt.constant.i1 false
  %x = tfrt.if %no : () -> (!tfrt_fallback.tf_tensor) {
    %int = tfrt_fallback_async.const_dense_tensor dense<1> : tensor<i32>
    tfrt.return %int : !tfrt_fallback.tf_tensor
  } else {
    %float = tfrt_fallback_async.const_dense_tensor dense<1.5> : tensor<f32>
    tfrt.return %float : !tfrt_fallback.tf_tensor
  }
  // ! expected int32, got float32
  %wrong = tfrt_fallback_async.executeop key(0) cost(1) device("") "tf.Neg"(%x) {T = i32} : 1
  // ! attribute T must give it
  %untold = tfrt_fallback_async.executeop key(1) cost(1) device("") "tf.Neg"(%x) : 1
  %right = tfrt_fallback_async.executeop key(2) cost(1) device("") "tf.Neg"(%x) {T = f32} : 1
  "tfrt_fallback_async.print_tensor"(%right, %c) : (!tfrt_fallback.tf_tensor, !tfrt.chain) -> !tfrt.chain
  tfrt.return
}

// > --- Running 'unusual_scalars':
// > complex128 = 1.000000+2.500000i
// > f16 = 15360
func.func @unusual_scalars() {
  %c0 = tfrt.new.chain
  %z = tfrt.constant.complex128 1.0, 2.5
  %c1 = "tfrt.print.complex128"(%z, %c0) : (complex<f64>, !tfrt.chain) -> !tfrt.chain
  %one = tfrt.constant.f16 1.0
  "tfrt.print.f16"(%one, %c1) : (f16, !tfrt.chain) -> !tfrt.chain
  tfrt.return
}

// ! with 2 errors
