module {
  func.func private @step(%arg0: i32) -> (i32, i1) {
    %0 = tfrt.mul.i32 %arg0, %arg0
    %1 = tfrt.equal.i32 %arg0, %0
    tfrt.return %0, %1 : i32, i1
  }
  func.func private @block(%arg0: i32, %arg1: i32, %arg2: f32) {
    tfrt.return
  }
  func.func @scalars(%arg0: i1, %arg1: i32, %arg2: i32) -> i32 {
    %0 = tfrt.constant.f32 5.000000e-01
    %1 = tfrt.constant.complex64 1.000000e+00, -2.000000e+00
    %2 = tfrt.while %arg0 @step(%arg1) parallel_iterations(2) : (i32) -> (i32)
    %3:2 = tfrt.cond %arg0 @step @step(%2) : (i32) -> (i32, i1)
    %4:2 = tfrt.case %arg1 [@step] (%2) : (i32) -> (i32, i1)
    %5:2 = tfrt.once @step(%2) : (i32) -> (i32, i1)
    %6 = tfrt.repeat.i32 %arg1, %2 attributes {note} : i32 {
      %11 = tfrt.equal.i32 %2, %2
      tfrt.if %11, %2 : (i32) -> () {
        tfrt.return
      } else {
        tfrt.return
      }
      tfrt.return %2 : i32
    }
    %7 = "tfrt_test.do.async"(%arg1, %arg1) ({
    ^bb0(%arg3: i32, %arg4: i32):
      tfrt.return %arg4 : i32
    }) : (i32, i32) -> i32
    %8 = tfrt.parallel_for.i32 %arg1 to %arg2 fixed %arg1, %0 : f32 {
      tfrt.return
    }
    %9 = tfrt.parallel_call.i32 %arg1 to %arg2 fixed %arg1 @block(%0) : f32
    %10 = tfrt.merge.chains %8, %9 : !tfrt.chain, !tfrt.chain
    tfrt.return %6 : i32
  }
  func.func @tensors(%arg0: !tfrt.chain, %arg1: !corert.tensorhandle) -> (!tfrt.chain, !corert.tensorhandle) {
    %0 = corert.get_op_handler %arg0 "cpu"
    %1 = corert.executeop(%0) "tf.Cast"(%arg1) {DstT = f32} : 1
    %out_op_chain = corert.executeop.seq(%0, %arg0) "tf.NoOp"()
    %out_op_chain_0, %outputs = corert.cond %1 @tensors @tensors(%out_op_chain, %arg1) : (!corert.tensorhandle) -> (!corert.tensorhandle)
    %2 = tfrt_dht.create_uninitialized_tensor.i32.1 [4]
    %3 = tfrt_dht.fill_tensor_with_constant.i32 %2, %arg0 7 : i32
    tfrt.return %3, %outputs : !tfrt.chain, !corert.tensorhandle
  }
}
