//! Random programs of many streams, with failures and cancellations injected, against the same ones in sequence.
//!
//! `FERROFLOW_STREAM_RUNS` sets the number of runs.

use std::alloc::System;
use std::cell::Cell;
use std::fmt::Write;
use std::num::NonZeroUsize;

use fastrand::Rng;
use ferroflow_compiler::passes::{self, Assumed, Context, CostModel};
use ferroflow_compiler::{Weights, pipeline};
use kernels::{Isa, Threads};
use ops::Target;
use runtime::Executable;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tensor::{Code, Result, Tensor, ensure};

#[global_allocator]
static MEMORY: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const NODES: usize = 12;
const ROW: &str = "tensor<64xi32>";
const INT: &str = "tensor<i32>";
const LIST: &str = "tensor<!tf_type.variant>";
const HANDLE: &str = "tensor<!tf_type.resource>";

/// Node `n` divides by the `n`th divisor, so a zero there makes it fail.
fn program(random: &mut Rng) -> String {
    let constant =
        |name, value| format!(r#"%{name} = "tf.Const"() {{value = dense<{value}> : {INT}}} : () -> {INT}"#);
    let mut text = format!(
        r#"func.func @main(%v0: {ROW}, %divisors: tensor<{NODES}xi32>, %trips: {INT}) -> ({ROW}, {ROW}) {{
        {} {} {} {}
        %variable = "tf.VarHandleOp"() {{shared_name = "v", dtype = i32}} : () -> {HANDLE}
        "tf.AssignVariableOp"(%variable, %v0) : ({HANDLE}, {ROW}) -> ()
        "#,
        constant("zero".into(), 0),
        constant("one".into(), 1),
        constant("any".into(), -1),
        constant("width".into(), 5),
    );
    let sum = |a: &str, b: &str| format!(r#""tf.AddV2"({a}, {b}) : ({ROW}, {ROW}) -> {ROW}"#);
    for n in 1..NODES {
        let [a, b] = [(); 2].map(|()| format!("%v{}", random.usize(..n)));
        let divided = |x: &str| format!(r#""tf.Div"({x}, %d{n}) : ({ROW}, {INT}) -> {ROW}"#);
        let repeat = |bound: &str, first: &str, ty: &str, body: String| {
            format!(
                r#"%loop{n}:2 = "tf.WhileRegion"(%zero, {first}) ({{ ^bb0(%i: {INT}, %x: {ty}):
                    %less = "tf.Less"(%i, {bound}) : ({INT}, {INT}) -> tensor<i1>
                    "tf.Yield"(%less) : (tensor<i1>) -> ()
                }}, {{ ^bb0(%i: {INT}, %x: {ty}):
                    {body}
                    %next = "tf.AddV2"(%i, %one) : ({INT}, {INT}) -> {INT}
                    "tf.Yield"(%next, %y) : ({INT}, {ty}) -> ()
                }}) : ({INT}, {ty}) -> ({INT}, {ty})"#
            )
        };
        let node = match random.u8(..5) {
            0 => {
                let body = format!("%p = {} %q = {} %y = {}", divided("%x"), sum("%x", &b), sum("%p", "%q"));
                format!("{} %v{n} = {}", repeat("%trips", &a, ROW, body), sum(&format!("%loop{n}#1"), &a))
            }
            1 => {
                let body = format!(
                    r#"%shifted = "tf.Mul"({a}, %i) : ({ROW}, {INT}) -> {ROW} %item = {}
                    %y = "tf.TensorListSetItem"(%x, %i, %item) : ({LIST}, {INT}, {ROW}) -> {LIST}"#,
                    divided("%shifted")
                );
                format!(
                    r#"%list{n} = "tf.TensorListReserve"(%any, %width) {{element_dtype = i32}} : ({INT}, {INT}) -> {LIST} {}
                    %rows{n} = "tf.TensorListStack"(%loop{n}#1, %any) {{element_dtype = i32}} : ({LIST}, {INT}) -> tensor<5x64xi32>
                    %v{n} = "tf.Sum"(%rows{n}, %zero) : (tensor<5x64xi32>, {INT}) -> {ROW}"#,
                    repeat("%width", &format!("%list{n}"), LIST, body)
                )
            }
            2 => format!(
                r#"%step{n} = {} "tf.AssignSubVariableOp"(%variable, %step{n}) : ({HANDLE}, {ROW}) -> ()
                %v{n} = "tf.ReadVariableOp"(%variable) {{dtype = i32}} : ({HANDLE}) -> {ROW}"#,
                divided(&a)
            ),
            _ => format!("%part{n} = {} %v{n} = {}", divided(&a), sum(&format!("%part{n}"), &b)),
        };
        let divisor = format!(
            r#""tf.GatherV2"(%divisors, %n{n}, %zero) : (tensor<{NODES}xi32>, {INT}, {INT}) -> {INT}"#
        );
        writeln!(text, "{} %d{n} = {divisor}\n{node}", constant(format!("n{n}"), n as i32)).unwrap();
    }
    format!("{text} return %v{}, %v{} : {ROW}, {ROW} }}", NODES - 1, NODES - 2)
}

fn compile(text: &str, schedule: &[&str], threads: Threads) -> (Executable, String) {
    let target = Target { isa: Isa::PORTABLE, threads };
    let cx = Context { costs: CostModel::Upstream, ..Context::new(target, &|_, _| Ok(Assumed::Nothing)) };
    let mut module = ir::parse(text, "random.mlir").unwrap();
    passes::run(&mut module, &[pipeline::LOWER, pipeline::OPTIMIZE, schedule].concat(), &cx).unwrap();
    ir::verify(&module).unwrap_or_else(|error| panic!("{error}\n{module}"));
    let printed = module.to_string();
    (pipeline::load(module, "main", &cx, &Weights::default(), &Default::default()).unwrap(), printed)
}

fn bytes_in_use() -> usize {
    let stats = MEMORY.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

#[test]
fn streams_agree_with_sequence_and_neither_hang_nor_leak() -> Result<()> {
    let runs = std::env::var("FERROFLOW_STREAM_RUNS").map_or(4000, |runs| runs.parse().unwrap());
    let (mut random, teams) =
        (Rng::with_seed(4), [1, 2, 2, 4].map(|count| Threads::new(NonZeroUsize::new(count))));
    let texts = Vec::from_iter((0..12).map(|_| program(&mut random)));
    let pairs = Vec::from_iter(
        texts.iter().map(|text| [&[], pipeline::SCHEDULE].map(|passes| compile(text, passes, teams[1]))),
    );
    for op in ["mlrt.async", "tf_mlrt.tf_await", "mlrt.await_control", "tf_mlrt.tf_map_fn"] {
        assert!(pairs.iter().any(|[_, (_, printed)]| printed.contains(op)), "no program has {op}");
    }

    let (mut outcomes, mut warm) = ([0; 3], 0);
    for run in 0..runs {
        let [(plain, _), (scheduled, _)] = &pairs[run % pairs.len()];
        let divisors = [(); NODES].map(|()| if random.u8(..20) == 0 { 0 } else { random.i32(1..4) });
        let patience = Cell::new(if random.u8(..4) == 0 { random.i32(0..40) } else { i32::MAX });
        let is_endless = patience.get() < 40 && random.bool();
        let trips = Tensor::scalar(if is_endless { i32::MAX } else { random.i32(0..4) });
        let inputs = [
            Tensor::new(&[64], &[(); 64].map(|()| random.i32(..)))?,
            Tensor::new(&[NODES], &divisors)?,
            trips,
        ];
        let interrupt = || {
            ensure!(patience.replace(patience.get() - 1) > 0, DeadlineExceeded, "cancelled");
            Ok(())
        };
        match scheduled.run_until(&inputs, teams[random.usize(..teams.len())], &interrupt) {
            Err(error) if error.code() == Code::DeadlineExceeded => outcomes[0] += 1,
            Err(error) => {
                assert!(error.message().contains("division by zero"), "{error}");
                assert!(is_endless || plain.run(&inputs, Threads::ONE).is_err(), "{error}");
                outcomes[1] += 1;
            }
            Ok(outputs) => {
                assert_eq!(outputs, plain.run(&inputs, Threads::ONE)?);
                outcomes[2] += 1;
            }
        }
        if run == runs / 2 {
            warm = bytes_in_use();
        }
    }
    let end = bytes_in_use();
    println!("cancelled, failed, answered: {outcomes:?}; bytes in use half way: {warm}, at the end: {end}");
    assert!(outcomes.iter().all(|&count| count > runs / 20), "{outcomes:?}");
    // Each thread's context fills up the first time that it meets a stream.
    assert!(end < warm + (256 << 10), "memory grew from {warm} to {end} bytes");
    Ok(())
}
