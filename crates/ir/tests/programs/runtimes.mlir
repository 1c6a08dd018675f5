module {
  func.func @streams(%arg0: !tf_mlrt.tensor, %arg1: !tf_mlrt.device) {
    %promises:2, %futures:2 = "tf_mlrt.allocate_futures"() <{num_futures = 2 : i32}> : () -> (!mlrt.promise, !mlrt.promise, !mlrt.future, !mlrt.future)
    %0 = mlrt.async(%promises#0, %arg0) {callee = @send} : (!mlrt.promise, !tf_mlrt.tensor) -> !mlrt.async_handle
    %1:2 = tf_mlrt.await_all %futures#0, %futures#1 : !tf_mlrt.tensor, !tf_mlrt.tensor
    %2 = tf_mlrt.executeop.device(%arg1) (%1#0) {node_def = "op: 'Neg'", op_key = 0 : i32} : (!tf_mlrt.tensor) -> !tf_mlrt.tensor
    %3 = tf_mlrt.predicate %2
    %4:2 = mlrt.while %3 @trip(%2) : (!tf_mlrt.tensor) -> (!tf_mlrt.tensor, i1)
    mlrt.cond %3 @send @send(%promises#1, %2) : (!mlrt.promise, !tf_mlrt.tensor) -> ()
    %5 = tf_mlrt.map_fn(%arg0, %2) {body_fn = @send, num_tensor_list_or_flow_in = 1 : i32} : (!tf_mlrt.tensor, !tf_mlrt.tensor) -> !tf_mlrt.tensor
    mlrt.await_handle %0
    return
  }
  func.func private @send(%arg0: !mlrt.promise, %arg1: !tf_mlrt.tensor) {
    tf_mlrt.promise_return %arg0, %arg1
  }
  func.func private @trip(!tf_mlrt.tensor) -> (!tf_mlrt.tensor, i1)
  func.func @kernels(%arg0: !tfrt.chain, %arg1: !tfrt_fallback.tf_allocator) {
    %0 = tfrt_fallback_async.createop(%arg0) key(3) device("cpu") "tf.Neg"() {T = f32} num_args(1)
    %1 = tfrt_fallback_async.const_dense_tensor dense<1.500000e+00> : tensor<f32>
    %2 = tfrt_fallback_async.executeop key(3) cost(8) device("cpu") "tf.Neg"(%1) {T = f32} : 1
    %out_op_chain, %results:2 = tfrt_fallback_async.executeop.seq.allocator(%0, %arg1) key(4) cost(1) device("cpu") "tf.Call"(%1, %2) {} {f = "send"} : 2
    %out_ch, %results_0 = tfrt_fallback_async.get_resource %out_op_chain {device = "cpu", indices = [7]} : (!tfrt.chain) -> (!tfrt.chain, !tfrt_fallback.tf_tensor)
    %3 = gpurt.transfer_to_device %results_0
    tfrt_fallback_sync.set_resource %3 {index = 0 : i64}
    return
  }
  func.func private @ranked(%arg0: tensor<*xi32>) -> tensor<i32> {
    %0 = tensor.cast %arg0 : tensor<*xi32> to tensor<i32>
    return %0 : tensor<i32>
  }
}
