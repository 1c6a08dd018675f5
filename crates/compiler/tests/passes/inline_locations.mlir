// passes: inline,symbol-dce
// print: locations
func.func @main() {
  call @callee() : () -> () loc(fused["Call:", "call"])
  return
}

func.func private @callee() {
  "tf.NoOp"() : () -> () loc(fused["NoOp:", "inside"])
  return
}
