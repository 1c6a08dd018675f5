// Calls, branches and loops on scalars.

func.func private @factorial(%n: i64) -> i64 {
  %one = tfrt.constant.i64 1
  %is_small = "tfrt.lessequal.i64"(%n, %one) : (i64, i64) -> i1
  %result = tfrt.if %is_small, %n, %one : (i64, i64) -> (i64) {
    tfrt.return %one : i64
  } else {
    %less = "tfrt.minus.i64"(%n, %one) : (i64, i64) -> i64
    %rest = tfrt.call @factorial(%less) : (i64) -> i64
    %product = tfrt.mul.i64 %n, %rest
    tfrt.return %product : i64
  }
  tfrt.return %result : i64
}

// > --- Running 'recursion':
// > 'recursion' returned 2432902008176640000
func.func @recursion() -> i64 {
  %n = tfrt.constant.i64 20
  %result = tfrt.call @factorial(%n) : (i64) -> i64
  tfrt.return %result : i64
}

// > --- Not running 'euclid' because it has arguments.
func.func @euclid(%a: i32, %b: i32) -> (i32, i32, i1) {
  %quotient, %remainder = tfrt.div.i32 %a, %b
  %one = tfrt.constant.i32 1
  %goes_on = "tfrt.lessequal.i32"(%one, %remainder) : (i32, i32) -> i1
  tfrt.return %b, %remainder, %goes_on : i32, i32, i1
}

// > --- Running 'loops':
// > 'loops' returned 21,1071,5.062500e+00,1.500000e+00
func.func @loops() -> (i32, i32, f64, f64) {
  %yes = tfrt.constant.i1 true
  %no = tfrt.constant.i1 0
  %a = tfrt.constant.i32 1071
  %b = tfrt.constant.i32 462
  %divisor:2 = tfrt.while %yes @euclid(%a, %b) parallel_iterations(1) : (i32, i32) -> (i32, i32)
  %skipped:2 = tfrt.while %no @euclid(%a, %b) parallel_iterations(4) : (i32, i32) -> (i32, i32)
  %two = tfrt.constant.i32 2
  %negative = tfrt.constant.i32 -1
  %x = tfrt.constant.f64 1.5
  %power = tfrt.repeat.i32 %two, %x : f64 {
    %square = "tfrt.multiply.f64"(%x, %x) : (f64, f64) -> f64
    tfrt.return %square : f64
  }
  %same = tfrt.repeat.i32 %negative, %x : f64 {
    %twice = tfrt.add.f64 %x, %x
    tfrt.return %twice : f64
  }
  tfrt.return %divisor#0, %skipped#0, %power, %same : i32, i32, f64, f64
}

func.func private @twice(%x: i32) -> i32 {
  %y = tfrt.add.i32 %x, %x
  tfrt.return %y : i32
}

func.func private @square(%x: i32) -> i32 {
  %y = tfrt.mul.i32 %x, %x
  tfrt.return %y : i32
}

// > --- Running 'branches':
// > 'branches' returned 49,14,49
func.func @branches() -> (i32, i32, i32) {
  %no = tfrt.constant.i1 false
  %zero = tfrt.constant.i32 0
  %x = tfrt.constant.i32 7
  %otherwise = tfrt.cond %no @twice @square (%x) : (i32) -> (i32)
  %first = tfrt.case %zero [@twice, @square] (%x) : (i32) -> (i32)
  %beyond = tfrt.case %x [@twice, @square] (%x) : (i32) -> (i32)
  tfrt.return %otherwise, %first, %beyond : i32, i32, i32
}

// > --- Running 'printing':
// > int1 = 1
// > int64 = -5000000000
// > f32 = 0.250000
// > string = a {} b
// > 'printing' returned !tfrt.chain value,1
func.func @printing() -> (!tfrt.chain, i1) {
  %yes = tfrt.constant.i1 1
  %long = tfrt.constant.i64 -5000000000
  %quarter = tfrt.constant.f32 0.25
  %text = "tfrt_test.get_string"() {value = "a {} b"} : () -> !tfrt.string
  %c0 = tfrt.new.chain
  %c1 = tfrt.print.i1 %yes, %c0
  %c2 = tfrt.print.i64 %long, %c1
  %c3 = tfrt.print.f32 %quarter, %c2
  %c4 = "tfrt_test.print_string"(%text, %c3) : (!tfrt.string, !tfrt.chain) -> !tfrt.chain
  %all = tfrt.merge.chains %c4, %yes : !tfrt.chain, i1
  tfrt.return %all, %yes : !tfrt.chain, i1
}
