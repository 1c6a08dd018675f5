//! `join-layers`: makes one op of convolutions and poolings that pass large images to each other, so that the
//! images never exist whole. An expansion, a depthwise filter and a projection are such a run.

use hashbrown::HashSet;
use ir::{Location, Module, Op, Value};
use ops::families::layers::{Layers, Stage};
use ops::{Builder, Extent, Mode, Values, Work};
use tensor::Result;

use super::{Context, for_each_body, users_in};

/// Smaller images stay in L2 anyway.
const MIN_IMAGE_LEN: usize = 16 << 10;
const MIN_ROWS: usize = 12;
/// Each band reads all weights, which must stay in L2.
const MAX_WEIGHTS_LEN: usize = 32 << 10;
/// Each window of several rows adds to those that two threads both compute.
const MAX_TALL_WINDOWS: usize = 3;
const MAX_STAGES: usize = 8;

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        let (users, mut blocks, mut followers) = (users_in(module, body), vec![body], HashSet::new());
        module.walk(body, &mut |op| blocks.extend(&module[op].regions));
        for block in blocks {
            let ops = HashSet::<Op>::from_iter(module[block].ops.iter().copied());
            let is_private =
                |&x: &Value| users[x].len() == 1 && module.defining_op(x).is_some_and(|op| ops.contains(&op));
            followers.extend(
                ops.iter().filter(|&&op| module[op].operands.first().is_some_and(is_private)).copied(),
            );
        }
        // The op before is left dead.
        Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
            let Some((before, layers, operands)) = followers.contains(&op).then(|| joined(b, op)).flatten()
            else {
                return Ok(None);
            };
            b.location = Location::fuse([before, op].iter().map(|&op| &b.module()[op].location));
            b.op_results(layers, &operands).map(Some)
        })
    })
}

/// The op before `op`, and the op and the operands that stand for both.
fn joined(b: &Builder, op: Op) -> Option<(Op, Layers, Values)> {
    let (&image, others) = b.module()[op].operands.split_first()?;
    let &[_, height, width, channels] = b.fact(image).dims()? else { return None };
    let size = [height, width].map(|dim| dim.known().unwrap_or(64));
    (size[0] >= MIN_ROWS && Work::elements(&[size[0], size[1], channels.known()?]) >= MIN_IMAGE_LEN)
        .then_some(())?;

    let last = stage(b, op).filter(|stage| !matches!(stage, Stage::Map(_)))?;
    let before = b.module().defining_op(image)?;
    let mut stages = match b.read::<Layers>(before) {
        Some((layers, _)) => layers.stages,
        None => vec![stage(b, before)?],
    };
    let earlier = &b.module()[before].operands;
    // Weights and biases come in pairs, and a residual ends the run.
    let has_residual = earlier.len().is_multiple_of(2);
    stages.push(last);
    let operands = Values::from_iter(earlier.iter().chain(others).copied());
    let weights = operands[1..].chunks_exact(2).map(|pair| b.fact(pair[0]).count()).sum::<Option<usize>>()?;
    let tall = stages.iter().filter(|stage| stage.height() > 1).count();
    let fits = weights <= MAX_WEIGHTS_LEN && tall <= MAX_TALL_WINDOWS && stages.len() <= MAX_STAGES;
    (fits && !has_residual).then_some((before, Layers { stages }, operands))
}

/// `op` as a stage, if it can be one.
fn stage(b: &Builder, op: Op) -> Option<Stage> {
    let data = &b.module()[op];
    let stage = Stage::of(&data.name, &data.attributes)?;
    let (&x, others) = data.operands.split_first()?;
    let has_residual = match (&stage, others) {
        (Stage::Map(_) | Stage::Pool(_), []) | (Stage::Convolve(_), [_, _]) => false,
        // One that broadcasts would not do.
        (Stage::Convolve(op), &[_, _, residual]) => {
            let (residual, shape) = (b.fact(residual), op.shape(b.fact(x).dims()?).ok()?);
            (residual.dims()? == &shape[..]).then_some(true)?
        }
        _ => return None,
    };
    stage.suits(b.target.isa, b.dtype(x), has_residual).then_some(stage)
}
