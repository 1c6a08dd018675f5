// Work that may share the threads gives the same answers on any number of them.

func.func private @measure(%start: i32, %end: i32, %total: !test.atomic.i32) -> !tfrt.chain {
  %one = tfrt.constant.i32 1
  %done = tfrt.parallel_for.i32 %start to %end fixed %one, %total : !test.atomic.i32 {
    %c = tfrt.new.chain
    %added = "tfrt_test.atomic.inc.i32"(%total, %c) : (!test.atomic.i32, !tfrt.chain) -> !tfrt.chain
    tfrt.return %added : !tfrt.chain
  }
  tfrt.return %done : !tfrt.chain
}

func.func private @covered(%start: i32, %end: i32, %size: i32) -> i32 {
  %total = "tfrt_test.atomic.create.i32"() : () -> !test.atomic.i32
  %done = tfrt.parallel_call.i32 %start to %end fixed %size @measure(%total) : !test.atomic.i32
  %value, %c = "tfrt_test.atomic.get.i32"(%total, %done) : (!test.atomic.i32, !tfrt.chain) -> (i32, !tfrt.chain)
  tfrt.return %value : i32
}

// > --- Running 'ranges':
// > 'ranges' returned 1005,0,10
func.func @ranges() -> (i32, i32, i32) {
  %low = tfrt.constant.i32 -5
  %high = tfrt.constant.i32 1000
  %size = tfrt.constant.i32 7
  %near = tfrt.constant.i32 2147483637
  %top = tfrt.constant.i32 2147483647
  %ragged = tfrt.call @covered(%low, %high, %size) : (i32, i32, i32) -> i32
  %backwards = tfrt.call @covered(%high, %low, %size) : (i32, i32, i32) -> i32
  %at_the_top = tfrt.call @covered(%near, %top, %size) : (i32, i32, i32) -> i32
  tfrt.return %ragged, %backwards, %at_the_top : i32, i32, i32
}

func.func private @fibonacci(%n: i32) -> i32 {
  %one = tfrt.constant.i32 1
  %is_small = "tfrt.lessequal.i32"(%n, %one) : (i32, i32) -> i1
  %result = tfrt.if %is_small, %n, %one : (i32, i32) -> (i32) {
    tfrt.return %n : i32
  } else {
    %a = "tfrt.minus.i32"(%n, %one) : (i32, i32) -> i32
    %b = "tfrt.minus.i32"(%a, %one) : (i32, i32) -> i32
    %left = tfrt_test.do.async %a : (i32) -> (i32) {
      %value = tfrt.call @fibonacci(%a) : (i32) -> i32
      tfrt.return %value : i32
    }
    %right = tfrt.call @fibonacci(%b) : (i32) -> i32
    %sum = tfrt.add.i32 %left, %right
    tfrt.return %sum : i32
  }
  tfrt.return %result : i32
}

// What waits for an asynchronous op comes after what does not.
// > --- Running 'forks':
// > int32 = 15
// > int32 = 610
func.func @forks() {
  %c = tfrt.new.chain
  %n = tfrt.constant.i32 15
  %value = tfrt.call @fibonacci(%n) : (i32) -> i32
  tfrt.print.i32 %value, %c
  tfrt.print.i32 %n, %c
  tfrt.return
}
