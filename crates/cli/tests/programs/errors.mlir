// An error is a value, and skips only what depends on it.

func.func private @first(%x: i32, %y: i32) -> i32 {
  tfrt.return %x : i32
}

// > --- Running 'dependents':
// > int32 = 9
// > 'dependents' returned <<error: Divide by zero>>,<<error: Divide by zero>>,18,<<error: Divide by zero>>
func.func @dependents() -> (i32, !tfrt.chain, i32, i32) {
  %c = tfrt.new.chain
  %zero = tfrt.constant.i32 0
  %x = tfrt.constant.i32 9
  // ! errors.mlir:15:27: Divide by zero
  %quotient, %remainder = tfrt.div.i32 %x, %zero
  %sum = tfrt.add.i32 %quotient, %x
  %skipped = tfrt.print.i32 %sum, %c
  tfrt.print.i32 %x, %c
  %sound = tfrt.add.i32 %x, %x
  %strict = tfrt.call @first(%x, %remainder) : (i32, i32) -> i32
  tfrt.return %sum, %skipped, %sound, %strict : i32, !tfrt.chain, i32, i32
}

// > --- Running 'carried':
// > 'carried' returned 3,<<error: Divide by zero>>
func.func @carried() -> (i32, i32) {
  %count = tfrt.constant.i32 3
  %trips = tfrt.constant.i32 0
  %x = tfrt.constant.i32 5
  %last:2 = tfrt.repeat.i32 %count, %trips, %x : i32, i32 {
    %one = tfrt.constant.i32 1
    %next = tfrt.add.i32 %trips, %one
    %divided:2 = tfrt_test.do.async %x, %trips : (i32, i32) -> (i32, i32) {
      // ! errors.mlir:35:17: Divide by zero
      %both:2 = tfrt.div.i32 %x, %trips
      tfrt.return %both#0, %both#1 : i32, i32
    }
    tfrt.return %next, %divided#0 : i32, i32
  }
  tfrt.return %last#0, %last#1 : i32, i32
}

// > --- Running 'cancelled':
// > 'cancelled' returned 4,<<error: Cancelled>>
func.func @cancelled() -> (i32, !tfrt.chain) {
  %c0 = tfrt.new.chain
  %two = tfrt.constant.i32 2
  %before = tfrt.add.i32 %two, %two
  %many = tfrt.constant.i32 2000000000
  %last = tfrt.repeat.i32 %many, %c0 : !tfrt.chain {
    %x, %c1 = "tfrt_test.cancel"(%c0) : (!tfrt.chain) -> (i32, !tfrt.chain)
    tfrt.print.i32 %x, %c1
    tfrt.return %c0 : !tfrt.chain
  }
  tfrt.return %before, %last : i32, !tfrt.chain
}

// > --- Running 'ops':
// > 'ops' returned <<error: op handler "gpu" has not been set>>,<<error: the null op handler cannot run tf.Neg>>,<<error: the op 'tf.Nonsense' is not supported>>,<<error: the block size must be positive>>
func.func @ops() -> (!corert.ophandler, !corert.tensorhandle, !tfrt.chain, !tfrt.chain) {
  %c0 = tfrt.new.chain
  // ! op handler "gpu" has not been set
  %missing = corert.get_op_handler %c0 "gpu"
  %null = "corert.create_null_op_handler"() : () -> !corert.ophandler
  %cpu = "corert.create_cpu_op_handler"(%null) : (!corert.ophandler) -> !corert.ophandler
  %x = corert.const_dense_tensor dense<1.0> : tensor<2xf32>
  // ! the null op handler cannot run tf.Neg
  %refused = corert.executeop(%null) "tf.Neg"(%x) : 1
  // ! the op 'tf.Nonsense' is not supported
  %c1, %unknown = corert.executeop.seq(%cpu, %c0) "tf.Nonsense"(%x) : 1
  %c2 = "corert.print_tensorhandle"(%unknown, %c0) : (!corert.tensorhandle, !tfrt.chain) -> !tfrt.chain
  %start = tfrt.constant.i32 0
  %end = tfrt.constant.i32 1
  %size = tfrt.constant.i32 0
  // ! the block size must be positive
  %c3 = tfrt.parallel_for.i32 %start to %end fixed %size {
    tfrt.return
  }
  tfrt.return %missing, %refused, %c2, %c3 : !corert.ophandler, !corert.tensorhandle, !tfrt.chain, !tfrt.chain
}

// > --- Running 'endless':
// > 'endless' returned <<error: calls nest deeper than the limit of 100000>>
func.func @endless() -> i32 {
  // ! calls nest deeper than the limit of 100000
  %first = tfrt.call @endless() : () -> i32
  %second = tfrt.call @endless() : () -> i32
  tfrt.return %second : i32
}

// ! the program ran to its end, with 7 errors
