//! Ops that check values or show them.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use ir::Value;
use num_traits::Float;
use runtime::{Frame, Kernel};
use tensor::{Bool, Result, Tensor, bail, dispatch, ensure};

use crate::framework::operand::require_rank;
use crate::{Bind, Builder, Composite, Fact, Primitive, Values};

/// The first `limit` elements of each operand but the first, in brackets. A negative limit means all.
fn summaries(frame: &Frame, limit: i64) -> Result<Vec<String>> {
    let limit = usize::try_from(limit).unwrap_or(usize::MAX);
    let summary = |tensor: &Tensor| {
        let shown: Vec<String> = match tensor.strings() {
            Ok(strings) => strings.take(limit).map(|string| String::from_utf8_lossy(string).into()).collect(),
            Err(_) => dispatch!(tensor.dtype().storage(), elements,
                T => tensor.values::<T>()?.iter().take(limit).map(T::to_string).collect(),
                _ => Vec::new()),
        };
        Ok(format!("[{}{}]", shown.join(" "), if shown.len() < tensor.len() { "..." } else { "" }))
    };
    (1..frame.input_count()).map(|index| summary(frame.input(index))).collect()
}

op! {
    primitive tf.Assert(condition: bool, data: [T]) -> ();
    attrs { summarize: i64 = 3 }
    effects: Check;
}

fn holds(condition: &Tensor) -> Result<bool> {
    Ok(require_rank(condition, 0, "condition")?.values::<Bool>()?[0].get())
}

impl Primitive for Assert {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let is_met =
            b.fact(operands[0]).constant().is_some_and(|condition| holds(condition).unwrap_or(false));
        Ok(is_met.then(Values::new))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            ensure!(
                holds(frame.input(0))?,
                "assertion failed: {}",
                summaries(frame, self.summarize)?.join(" ")
            );
            Ok(())
        }))
    }
}

op! {
    /// Refuses infinities and NaNs.
    primitive tf.CheckNumerics(tensor: T) -> (output: T);
    attrs { message: String }
    effects: Check;
}

fn check_finite<T: Float + std::fmt::Display>(values: &[T], message: &str) -> Result<()> {
    // A loop without an early exit becomes vector code.
    if !values.iter().fold(true, |all, value| all & value.is_finite())
        && let Some(position) = values.iter().position(|value| !value.is_finite())
    {
        bail!("{message}: element {position} is {}", values[position]);
    }
    Ok(())
}

impl Primitive for CheckNumerics {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.take(0);
            dispatch!(x.dtype(), floats,
                T => check_finite(x.values::<T>()?, &self.message)?,
                _ => bail!("expected floats, got {}", x.dtype()));
            frame.finish(x)
        }))
    }
}

formulas! {
    CheckNumericsV2(tensor: T) -> (output: T) attrs { message: String }
        = |op, b| b.op(CheckNumerics { message: op.message.clone() }, &[tensor]);
}

/// Standard output carries results, so all that a model prints goes to standard error. A closed stream is no
/// reason to fail a request.
fn print(parts: &[&[u8]]) {
    _ = std::io::stderr().write_all(&parts.concat());
}

op! {
    primitive tf.Print(input: T, data: [U]) -> (output: T);
    attrs { message: String = String::new(), first_n: i64 = -1, summarize: i64 = 3 }
    effects: Write;
}

impl Primitive for Print {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let (runs, limit) = (AtomicU64::new(0), self.first_n.try_into().unwrap_or(u64::MAX));
        Ok(Kernel::new(move |frame| {
            if runs.fetch_add(1, Ordering::Relaxed) < limit {
                print(&[
                    self.message.as_bytes(),
                    summaries(frame, self.summarize)?.concat().as_bytes(),
                    b"\n",
                ]);
            }
            let x = frame.take(0);
            frame.finish(x)
        }))
    }
}

op! {
    primitive tf.PrintV2(input: string) -> ();
    attrs { output_stream: String = "stderr".into(), end: String = "\n".into() }
    effects: Write;
}

impl Primitive for PrintV2 {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            match &*self.output_stream {
                "stdout" | "stderr" | "log(info)" | "log(warning)" | "log(error)" => {}
                file if file.starts_with("file://") => {
                    bail!(Unimplemented, "printing to {file} is not supported")
                }
                other => bail!("output_stream cannot be {other:?}"),
            }
            print(&[
                require_rank(frame.input(0), 0, "input")?.indexed_strings()?.get(0),
                self.end.as_bytes(),
            ]);
            Ok(())
        }))
    }
}

op! {
    /// Seconds since 1970.
    primitive tf.Timestamp() -> (ts: float64);
    effects: Read;
}

impl Primitive for Timestamp {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            frame.finish(Tensor::scalar(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()))
        }))
    }
}

op! {
    /// Where the CPU stands among the names, or else their number.
    composite tf.DeviceIndex() -> (index: int32);
    attrs { device_names: Vec<String> }
}

impl Composite for DeviceIndex {
    fn expand(&self, b: &mut Builder, _: &[Value]) -> Result<Values> {
        let index = self.device_names.iter().take_while(|name| *name != "CPU").count();
        Ok(smallvec::smallvec![b.constant(Tensor::scalar(index as i32))])
    }
}

family!(Assert, CheckNumerics, CheckNumericsV2, Print, PrintV2, Timestamp, DeviceIndex);
