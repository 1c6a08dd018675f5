// passes: inline
func.func @main() {
  call @even() : () -> ()
  return
}

func.func private @even() {
  "tf.PartitionedCall"() {f = @odd} : () -> ()
  return
}

func.func private @odd() {
  call @even() : () -> ()
  return
}
