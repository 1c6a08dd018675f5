// passes: tfrt-to-ff

// Only the division, and what depends on it, is guarded.
func.func @divide() -> i32 {
  %x = tfrt.constant.i32 6
  %y = tfrt.add.i32 %x, %x
  %quotient, %remainder = tfrt.div.i32 %y, %x
  %z = tfrt.mul.i32 %quotient, %y
  tfrt.return %z : i32
}
