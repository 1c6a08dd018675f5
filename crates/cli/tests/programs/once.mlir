// A function runs once in each run, however often and with whatever it is called.

func.func private @noisy(%x: i32) -> i32 {
  %c = tfrt.new.chain
  tfrt.print.i32 %x, %c
  tfrt.return %x : i32
}

// > --- Running 'first':
// > int32 = 3
// > 'first' returned 15
func.func @first() -> i32 {
  %count = tfrt.constant.i32 4
  %x = tfrt.constant.i32 3
  %sum = tfrt.repeat.i32 %count, %x : i32 {
    %cached = tfrt.once @noisy(%x) : (i32) -> (i32)
    %next = tfrt.add.i32 %x, %cached
    tfrt.return %next : i32
  }
  tfrt.return %sum : i32
}

// > --- Running 'second':
// > int32 = 8
// > 'second' returned 8
func.func @second() -> i32 {
  %x = tfrt.constant.i32 8
  %cached = tfrt.once @noisy(%x) : (i32) -> (i32)
  tfrt.return %cached : i32
}
