//! The recorded feature pipelines become one program each, which agrees with the plain ops on many rows too.

use libtest_mimic::{Failed, Trial};
use tensor::{DType, Result, Tensor};

use super::{Case, imported};
use crate::variants::{Variant, compare};

const MERGED: &str = "mean sum sqrtn weighted wide_rows kinds hashed_ids crosses linear both tensors pooled \
    stacked.1 joined.1 split.1";
/// The work of these is then done by the program.
const REPLACED: &[&str] =
    &["Sparse", "Segments", "Gather", "Find", "Bucket", "OneHot", "Where", "Concat", "Pack"];

pub fn trial(name: &str, case: &Case) -> Option<Trial> {
    let is_merged = |merged| case.name == merged || case.name.split('.').next() == Some(merged);
    let case = (name.starts_with("recorded::features::") && MERGED.split_whitespace().any(is_merged))
        .then(|| case.clone())?;
    Some(Trial::test(format!("{name}::merged"), move || check(&case)))
}

/// Rows drawn at random, the same ones from each input.
fn resampled(x: &Tensor) -> Result<Tensor> {
    let (mut rng, mut shape) = (fastrand::Rng::with_seed(7), x.shape().to_vec());
    let (rows, width) = (std::mem::replace(&mut shape[0], 1001), x.len() / x.shape()[0]);
    let picks = (0..shape[0]).map(|_| rng.usize(..rows)).flat_map(|row| row * width..(row + 1) * width);
    if x.dtype() == DType::String {
        let strings = x.indexed_strings()?;
        return Tensor::from_strings(&shape, picks.map(|at| strings.get(at)));
    }
    let size = x.dtype().size();
    Tensor::from_bytes(
        x.dtype(),
        &shape,
        &Vec::from_iter(picks.flat_map(|at| &x.bytes()[at * size..][..size]).copied()),
    )
}

fn check(case: &Case) -> Result<(), Failed> {
    let (module, _, inputs) = imported(case)?;
    let (inputs, mut names) = (inputs.iter().map(resampled).collect::<Result<Vec<_>>>()?, Vec::new());
    let got = Variant::usual().inspect_and_run(module.clone(), &inputs, |module| {
        module.walk(module.body(), &mut |op| names.push(module[op].name.clone()));
    })?;
    let left = Vec::from_iter(names.iter().filter(|name| REPLACED.iter().any(|part| name.contains(part))));
    assert!(left.is_empty(), "{left:?} are left of {names:?}");
    Ok(got
        .iter()
        .zip(&Variant::PLAIN.run(module, &inputs)?)
        .try_for_each(|(got, want)| compare(got, want))?)
}
