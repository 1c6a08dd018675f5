// Ops by name, through each of the three dialects.

// > --- Running 'prepare':
func.func @prepare() {
  %null = "corert.create_null_op_handler"() : () -> !corert.ophandler
  %cpu = "corert.create_cpu_op_handler"(%null) : (!corert.ophandler) -> !corert.ophandler
  %c0 = corert.register_op_handler %cpu "cpu"
  %table = tfrt_fallback_async.const_dense_tensor dense<[[1.5, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  tfrt_fallback_async.set_resource %c0, %table {device = "cpu", index = 0 : i64}
  tfrt.return
}

func.func private @show_square(%c: !tfrt.chain, %x: !corert.tensorhandle) -> (!tfrt.chain, !corert.tensorhandle) {
  %cpu = corert.get_op_handler %c "cpu"
  %square = corert.executeop(%cpu) "tf.Square"(%x) : 1
  %shown = "corert.print_tensorhandle"(%square, %c) : (!corert.tensorhandle, !tfrt.chain) -> !tfrt.chain
  tfrt.return %shown, %square : !tfrt.chain, !corert.tensorhandle
}

func.func private @is_small(%c: !tfrt.chain, %x: !corert.tensorhandle) -> (!tfrt.chain, !corert.tensorhandle) {
  %cpu = corert.get_op_handler %c "cpu"
  %limit = corert.create_dense_tensor.i64 {shape = [], value = [100]}
  %less = corert.executeop(%cpu) "tf.Less"(%x, %limit) : 1
  tfrt.return %c, %less : !tfrt.chain, !corert.tensorhandle
}

// One function serves two element types.
// > --- Running 'handles':
// > DenseHostTensor dtype = f32, shape = [2], values = [2.500000e-01, 9.000000e+00]
// > DenseHostTensor dtype = i64, shape = [1], values = [16]
// > DenseHostTensor dtype = i64, shape = [1], values = [256]
// > StringHostTensor shape = [2, 1], values = ["a", "a"]
func.func @handles() {
  %c0 = tfrt.new.chain
  %floats = corert.const_dense_tensor dense<[0.5, -3.0]> : tensor<2xf32>
  %c1, %square = tfrt.call @show_square(%c0, %floats) : (!tfrt.chain, !corert.tensorhandle) -> (!tfrt.chain, !corert.tensorhandle)
  %four = corert.create_dense_tensor.i64 {shape = [1], value = [4]}
  %c2, %large = corert.while @is_small @show_square (%c1, %four) : (!corert.tensorhandle) -> (!corert.tensorhandle)
  %strings = corert.const_string_tensor {shape = [2, 1], value = ["a"]}
  "corert.print_tensorhandle"(%strings, %c2) : (!corert.tensorhandle, !tfrt.chain) -> !tfrt.chain
  tfrt.return
}

// Returns an int32 tensor, which only the end of the recursion shows.
func.func private @negations(%n: i32) -> !tfrt_fallback.tf_tensor {
  %zero = tfrt.constant.i32 0
  %is_last = tfrt.equal.i32 %n, %zero
  %result = tfrt.if %is_last, %n : (i32) -> (!tfrt_fallback.tf_tensor) {
    %seed = tfrt_fallback_async.const_dense_tensor dense<6> : tensor<i32>
    tfrt.return %seed : !tfrt_fallback.tf_tensor
  } else {
    %step = tfrt.constant.i32 -1
    %less = tfrt.add.i32 %n, %step
    %rest = tfrt.call @negations(%less) : (i32) -> !tfrt_fallback.tf_tensor
    %negated = tfrt_fallback_async.executeop key(0) cost(1) device("cpu") "tf.Neg"(%rest) : 1
    tfrt.return %negated : !tfrt_fallback.tf_tensor
  }
  tfrt.return %result : !tfrt_fallback.tf_tensor
}

// > --- Running 'fallback':
// > Tensor<type: float shape: [2,2] values: [6.25 12.5][12.5...]...>
// > Tensor<type: int32 shape: [] values: -6>
func.func @fallback() {
  %c0 = tfrt.new.chain
  %c1 = tfrt_fallback_async.createop(%c0) key(1) device("cpu") "tf.MatMul"() {T = f32, transpose_b = true} num_args(2)
  %c2, %table = tfrt_fallback_async.get_resource %c1 {device = "cpu", indices = [0]} : (!tfrt.chain) -> (!tfrt.chain, !tfrt_fallback.tf_tensor)
  %copy = tfrt_fallback_async.copy_if_small %table : (!tfrt_fallback.tf_tensor) -> (!tfrt_fallback.tf_tensor)
  %c3, %product = tfrt_fallback_async.executeop.seq(%c2) key(1) cost(8) device("cpu") "tf.MatMul"(%table, %copy) {T = f32, transpose_b = true} : 1
  %c4 = "tfrt_fallback_async.print_tensor"(%product, %c3) : (!tfrt_fallback.tf_tensor, !tfrt.chain) -> !tfrt.chain
  %three = tfrt.constant.i32 3
  %negated = tfrt.call @negations(%three) : (i32) -> !tfrt_fallback.tf_tensor
  "tfrt_fallback_async.print_tensor"(%negated, %c4) : (!tfrt_fallback.tf_tensor, !tfrt.chain) -> !tfrt.chain
  tfrt.return
}

// > --- Running 'delegated':
// > RuntimeFallbackTensor dtype = int32, shape = [1, 3], values = [5, 7, 9]
// > DenseHostTensor dtype = i32, shape = [1, 3], values = [2, 2, 2]
// > shape = [1, 3]
// > 'delegated' returned 3,0,1
func.func @delegated() -> (i64, i1, i1) {
  %c0 = tfrt.new.chain
  %host = tfrt_dht.create_uninitialized_tensor.i32.2 [2, 3]
  %c1 = tfrt_dht.set_tensor_with_constant_values.i32 %host, %c0 [1 : i32, 2 : i32, 3 : i32, 4 : i32, 5 : i32, 6 : i32]
  %x, %c2 = "tfd.move_dht_to_tft"(%host, %c1) : (!tfrt_tensor.tensor, !tfrt.chain) -> (!tfd.tf_tensor, !tfrt.chain)
  %c3, %axis = "tfd.delegate_kernel"(%c2) {_op_name = "Const", attr0_name = "value", attr0_value = "tftensor$dtype: DT_INT32 int_val: 0"} : (!tfrt.chain) -> (!tfrt.chain, !tfd.tf_tensor)
  %c4, %sum = "tfd.delegate_kernel"(%c3, %x, %axis) {_name = "tf.Sum", attr0_name = "keep_dims", attr0_value = "bool$true", attr1_name = "T", attr1_value = "tfdtype$DT_INT32"} : (!tfrt.chain, !tfd.tf_tensor, !tfd.tf_tensor) -> (!tfrt.chain, !tfd.tf_tensor)
  %c5 = "tfd.print_tft"(%sum, %c4) : (!tfd.tf_tensor, !tfrt.chain) -> !tfrt.chain
  %back, %c6 = "tfd.convert_tft_to_dht"(%sum, %c5) : (!tfd.tf_tensor, !tfrt.chain) -> (!tfrt_tensor.tensor, !tfrt.chain)
  %c7 = tfrt_dht.fill_tensor_with_constant.i32 %back, %c6 2 : i32
  %c8 = tfrt_dht.print_tensor %back, %c7
  %shape = tfrt_dht.get_tensor_shape %back
  %c9 = ts.print_shape %shape, %c8
  %count = ts.get_num_elements %shape
  %same, %c10 = tfrt_dht.tensor_equal.i32 %host, %back, %c9
  %expected = ts.build_shape [1, 3]
  %fits = ts.equal_shape %shape, %expected
  tfrt.return %count, %same, %fits : i64, i1, i1
}
