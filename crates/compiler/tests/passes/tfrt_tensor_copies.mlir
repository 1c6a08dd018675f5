// passes: tfrt-insert-fallback-tensor-copy

// Each op is a stream. The one with 16 uses is a group, two with 9 make a second, and the last keeps %x.
func.func @groups(%x: !tfrt_fallback.tf_tensor) attributes {tfrt.cost_threshold = 100} {
  %a = tfrt_fallback_async.executeop key(0) cost(100) device("cpu") "tf.AddN"(%x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x) : 1
  %b = tfrt_fallback_async.executeop key(0) cost(100) device("cpu") "tf.AddN"(%x, %x, %x, %x, %x, %x, %x, %x, %x) : 1
  %c = tfrt_fallback_async.executeop key(0) cost(100) device("cpu") "tf.AddN"(%x, %x, %x, %x, %x, %x, %x, %x, %x) : 1
  %d = tfrt_fallback_async.executeop key(0) cost(100) device("cpu") "tf.AddN"(%x, %x, %x, %x, %x, %x, %x, %x, %x) : 1
  tfrt.return
}

// Cheap ops share a stream, and the return is no use.
func.func @one_stream(%x: !tfrt_fallback.tf_tensor) -> !tfrt_fallback.tf_tensor attributes {tfrt.cost_threshold = 100} {
  %a = tfrt_fallback_async.executeop key(0) cost(1) device("cpu") "tf.AddN"(%x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x) : 1
  %b = tfrt_fallback_async.executeop key(0) cost(1) device("cpu") "tf.AddN"(%x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x) : 1
  tfrt.return %x : !tfrt_fallback.tf_tensor
}
