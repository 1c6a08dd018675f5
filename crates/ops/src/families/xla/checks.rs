//! What a program asserts: the shapes of its inputs, and in a test its results.

use num_traits::AsPrimitive;
use runtime::Kernel;
use tensor::{Bool, DType, Result, Tensor, bail, dispatch, ensure};

use crate::families::complex::part_type_of;
use crate::framework::operand::{integer, only};
use crate::{Bind, Builder, Fact, Primitive, Values};

op! {
    /// In the message, `{0}` stands for the first of the `sizes`, and so on.
    primitive ff.AssertShape(condition: bool, sizes: [Types]) -> ();
    attrs { message: String }
    effects: Check;
}

impl Primitive for AssertShape {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn simplify(&self, b: &mut Builder, operands: &[ir::Value]) -> Result<Option<Values>> {
        Ok(b.fact(operands[0]).constant().filter(|condition| condition.bytes() == [1]).map(|_| Values::new()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            if only::<Bool>(frame.input(0), "the condition")?.get() {
                return Ok(());
            }
            let fill = |message: String, index: usize| {
                integer(frame.input(index))
                    .map(|size| message.replace(&format!("{{{}}}", index - 1), &size.to_string()))
            };
            bail!("{}", (1..frame.input_count()).try_fold(self.message.clone(), fill)?)
        }))
    }
}

op! {
    /// Floats must be within `tolerance`, or else at most `ulps` floats apart. Other elements must be equal.
    primitive ff.Expect(actual: T, expected: T) -> ();
    attrs { name: String, tolerance: f32, ulps: usize }
    effects: Check;
}

/// Each real number in a tensor, and how many floats lie between it and zero.
fn floats(x: &Tensor) -> Result<Option<Vec<(f64, i64)>>> {
    let dtype = part_type_of(x.dtype()).unwrap_or(x.dtype());
    let parts = Tensor::from_bytes(dtype, &[x.bytes().len() / dtype.size()], x.bytes())?;
    let values: Vec<f64> = dispatch!(dtype, floats, T => parts.values::<T>()?.iter().map(|&x| x.as_()).collect(), _ => return Ok(None));
    let rank = |(value, bytes): (f64, &[u8])| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let distance = (bits & u64::MAX >> (65 - 8 * bytes.len())) as i64;
        (value, if value.is_sign_negative() { -distance } else { distance })
    };
    Ok(Some(values.into_iter().zip(x.bytes().chunks(dtype.size())).map(rank).collect()))
}

impl Expect {
    fn compare(&self, actual: &Tensor, expected: &Tensor) -> Result<()> {
        let Self { name, tolerance, ulps } = self;
        ensure!(
            actual.shape() == expected.shape(),
            "{name} failed: shape {:?} is not {:?}",
            actual.shape(),
            expected.shape()
        );
        let Some((got, wanted)) = floats(actual)?.zip(floats(expected)?) else {
            let size = actual.dtype().size();
            let wrong = actual.bytes().iter().zip(expected.bytes()).position(|(a, b)| a != b);
            let Some(at) = wrong.map(|byte| byte / size) else { return Ok(()) };
            let [got, wanted] = [actual, expected].map(|x| x.clone().subrange(at, &[]));
            bail!("{name} failed: element {at} is {:?}, not {:?}", got?, wanted?)
        };
        let parts = if actual.dtype() == DType::C64 || actual.dtype() == DType::C128 { 2 } else { 1 };
        for (at, ((got, got_rank), (wanted, wanted_rank))) in got.into_iter().zip(wanted).enumerate() {
            let is_near = (got - wanted).abs() <= f64::from(*tolerance)
                || got_rank.abs_diff(wanted_rank) <= *ulps as u64;
            let agrees = got == wanted
                || got.is_nan() && wanted.is_nan()
                || got.is_finite() && wanted.is_finite() && is_near;
            ensure!(agrees, "{name} failed: element {} is {got:e}, not {wanted:e}", at / parts);
        }
        Ok(())
    }
}

impl Primitive for Expect {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        ensure!(cx.operand_types.iter().all(|dtype| dtype.is_plain()), "only numbers can be compared");
        Ok(Kernel::new(move |frame| self.compare(frame.input(0), frame.input(1))))
    }
}
