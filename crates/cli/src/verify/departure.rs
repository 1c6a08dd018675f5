//! How far one tensor is from another.

use ferroflow::{C128, DType, Result, Tensor};

#[derive(Default)]
pub struct Departure {
    /// Of the worst element, relative to the sum of its size and its tensor's median size. It is infinite unless types,
    /// shapes, integers, strings and the places of NaN and infinity are equal.
    pub error: f64,
    pub detail: String,
}

impl Departure {
    pub fn of(ours: Option<&Tensor>, theirs: Option<&Tensor>) -> Result<Self> {
        let kind = |tensor: Option<&Tensor>| {
            tensor.map_or("nothing".into(), |own| format!("{} {:?}", own.dtype().storage(), own.shape()))
        };
        let Some((ours, theirs)) = ours.zip(theirs).filter(|_| kind(ours) == kind(theirs)) else {
            return Ok(Self {
                error: f64::INFINITY,
                detail: format!("got {}, expected {}", kind(ours), kind(theirs)),
            });
        };
        let worst = if theirs.dtype().is_float() || theirs.dtype().is_complex() {
            let [ours, theirs] = [ours, theirs].map(|tensor| formats::convert(tensor.clone(), DType::C128));
            worst_number(ours?.values()?, theirs?.values()?)
        } else if theirs.dtype() == DType::String {
            ours.strings()?.zip(theirs.strings()?).position(|(a, b)| a != b).map(|at| (at, f64::INFINITY))
        } else {
            ours.bytes()
                .iter()
                .zip(theirs.bytes())
                .position(|(a, b)| a != b)
                .map(|at| (at / ours.dtype().size(), f64::INFINITY))
        };
        let Some((at, error)) = worst else { return Ok(Self::default()) };
        let [got, expected] =
            [ours, theirs].map(|tensor| formats::json::from_tensor(&tensor.clone().subrange(at, &[])?));
        Ok(Self { error, detail: format!("element {at} is {}, expected {}", got?, expected?) })
    }
}

fn worst_number(ours: &[C128], theirs: &[C128]) -> Option<(usize, f64)> {
    let mut sizes = Vec::from_iter(
        theirs.iter().map(|value| value.norm()).filter(|size| size.is_finite() && *size > 0.0),
    );
    let middle = sizes.len() / 2;
    let median =
        if sizes.is_empty() { 1e-2 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 };
    let error = |(got, expected): (&C128, &C128)| match got.is_finite() && expected.is_finite() {
        true => (got - expected).norm() / (expected.norm() + median),
        false if got == expected || got.is_nan() && expected.is_nan() => 0.0,
        false => f64::INFINITY,
    };
    ours.iter().zip(theirs).map(error).enumerate().max_by(|a, b| a.1.total_cmp(&b.1))
}
