//! The ops that reshape, cut, pad and join.

use ir::Value;
use kernels::tile::Operation as To;
use tensor::{DType, Result, Tensor, ensure};

use super::call::{Call, Rule, numbers};
use super::clamping::{ClampIndices, UpdateClamped};
use super::size::{ONE, Size, ZERO, axes_vector};
use super::view::View;
use crate::families::gather::GatherV2;
use crate::families::join::{ConcatV2, PadV2};
use crate::families::quantization::Bitcast;
use crate::families::slice::{ReverseV2, Slice, Split, StridedSlice};
use crate::families::state::scatter::TensorStridedSliceUpdate;
use crate::{Builder, Declaration};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "broadcast_in_dim" | "dynamic_broadcast_in_dim" => broadcast_in_dim,
        "broadcast" => |b, call| {
            let ([x], sizes) = (call.take()?, call.result_sizes(b, None)?);
            ensure!(sizes.len() >= x.rank(), "the result cannot have a lower rank");
            Ok(vec![x.broadcast(&Vec::from_iter(sizes.len() - x.rank()..sizes.len()), &sizes)])
        },
        "reshape" | "dynamic_reshape" => |b, call| {
            let (x, shape) = call.first()?;
            let sizes = call.result_sizes(b, shape.first())?;
            let [before, after] = [Size::product(b, &x.sizes)?, Size::product(b, &sizes)?].map(Size::known);
            ensure!(
                before.zip(after).is_none_or(|(before, after)| before == after),
                "the number of elements changes"
            );
            Ok(vec![x.reshaped(b, sizes)?])
        },
        "transpose" => |_, call| {
            let [x] = call.take()?;
            let order = call.axes("permutation", x.rank())?;
            ensure!(order.len() == x.rank(), "{order:?} is no permutation of {} axes", x.rank());
            Ok(vec![x.transposed(order)])
        },
        "iota" | "dynamic_iota" => |b, call| {
            let sizes = call.result_sizes(b, call.operands.first())?;
            Ok(vec![
                View::iota(b, &sizes, call.axis("iota_dimension", sizes.len())?)?.cast(b, call.dtype()?)?,
            ])
        },
        "get_dimension_size" => |b, call| {
            let [x] = call.take()?;
            let size = x.sizes[call.axis("dimension", x.rank())?].value(b)?;
            Ok(vec![View::scalar(size).cast(b, call.dtype()?)?])
        },
        "set_dimension_size" => |b, call| {
            let [x, size] = call.take()?;
            let mut sizes = x.sizes.clone();
            sizes[call.axis("dimension", x.rank())?] = numbers(b, size, 1)?[0];
            Ok(vec![cut(b, x, &vec![ZERO; x.rank()], sizes)?])
        },
        "bitcast_convert" => |b, call| {
            let ([x], op) = (call.take()?, Bitcast { r#type: call.dtype()? });
            let change = b.dtype(x.value).size().cmp(&op.r#type.size());
            let whole =
                if change.is_eq() { return Ok(vec![x.with(b.op(op, &[x.value])?)]) } else { x.whole(b)? };
            Ok(vec![View::open(b.op(op, &[whole])?, x.rank().saturating_add_signed(change as isize))])
        },
        "reverse" => |b, call| {
            let [x] = call.take()?;
            Ok(vec![reverse(b, x, &call.axes("dimensions", x.rank())?)?])
        },
        "concatenate" => |b, call| {
            Ok(vec![concatenate(b, &call.operands, call.axis("dimension", call.first()?.0.rank())?)?])
        },
        "slice" | "real_dynamic_slice" => slice,
        "dynamic_slice" => |b, call| {
            let (x, starts) = call.first()?;
            let sizes = call.sizes("slice_sizes", x.rank(), 1)?;
            Ok(vec![cut_clamped(b, x, starts, sizes)?])
        },
        "dynamic_update_slice" => |b, call| {
            let ([x, update], starts) = call
                .operands
                .split_first_chunk()
                .ok_or_else(|| tensor::error!(InvalidArgument, "it has no update"))?;
            ensure!(update.rank() == x.rank(), "the update must have rank {}", x.rank());
            let mut operands = vec![x.whole(b)?, update.whole(b)?];
            for start in starts {
                operands.push(as_index(b, start)?.reshaped(b, Vec::new())?.whole(b)?);
            }
            Ok(vec![View::dense(b.op(UpdateClamped {}, &operands)?, x.sizes.clone())])
        },
        "pad" | "dynamic_pad" => |b, call| {
            let x = call.first()?.0;
            let lists =
                three_lists(b, call, 2, ["edge_padding_low", "edge_padding_high", "interior_padding"])?;
            Ok(vec![pad(b, x, &call.operands[1], &lists)?])
        },
        _ => return None,
    })
}

fn broadcast_in_dim(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let (x, shape) = call.first()?;
    let mut sizes = call.result_sizes(b, shape.first())?;
    let places = call.axes("broadcast_dimensions", sizes.len())?;
    ensure!(places.len() == x.rank(), "it needs a place for each of {} axes", x.rank());
    for axis in call.axes("known_nonexpanding_dimensions", x.rank())? {
        sizes[places[axis]] = x.sizes[axis];
    }
    let fits = |(own, &place): (&Size, &usize)| {
        own.known().zip(sizes[place].known()).is_none_or(|(own, new)| own == 1 || own == new)
    };
    ensure!(x.sizes.iter().zip(&places).all(fits), "an axis that is not of size one cannot be broadcast");
    Ok(vec![x.broadcast(&places, &sizes)])
}

/// Lists with an entry for each axis: the attributes of these names, or else the operands after the first few.
fn three_lists(b: &mut Builder, call: &Call, skipped: usize, names: [&str; 3]) -> Result<[Vec<Size>; 3]> {
    let (rank, count) = (call.first()?.0.rank(), call.operands.len());
    ensure!(count == skipped || count == skipped + 3, "it cannot have {count} operands");
    let mut list = |index: usize| match call.operands.get(skipped + index) {
        Some(operand) => numbers(b, operand, rank),
        None => call.sizes(names[index], rank, 0),
    };
    Ok([list(0)?, list(1)?, list(2)?])
}

fn slice(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let [starts, limits, strides] = three_lists(b, call, 1, ["start_indices", "limit_indices", "strides"])?;
    let x = &call.operands[0];
    if strides.iter().any(|&stride| stride != ONE) {
        let operands =
            [x.whole(b)?, Size::vector(b, &starts)?, Size::vector(b, &limits)?, Size::vector(b, &strides)?];
        return Ok(vec![View::open(b.op(StridedSlice::read(&Default::default())?, &operands)?, x.rank())]);
    }
    let declared = call.results.first().and_then(|(_, shape)| shape.dims()).unwrap_or_default();
    let size = |axis: usize| match declared.get(axis) {
        Some(&Some(size)) if limits[axis].known().is_none() => Ok(Size::Known(size as i64)),
        _ => limits[axis].apply(b, To::Sub, starts[axis]),
    };
    let sizes = (0..x.rank()).map(size).collect::<Result<Vec<_>>>()?;
    let special = match only_cut(b, x, &starts, &sizes) {
        Some(axis) if starts[axis].known().is_some() => {
            one_piece(b, x, axis, [starts[axis], sizes[axis]], call.siblings)?
        }
        _ => one_step(b, x, &starts, &sizes)?,
    };
    Ok(vec![special.map_or_else(|| cut(b, x, &starts, sizes), Ok)?])
}

/// The axis along which a box is less than `x`, if there is just one.
fn only_cut(b: &Builder, x: &View, starts: &[Size], sizes: &[Size]) -> Option<usize> {
    let is_cut = |&axis: &usize| starts[axis] != ZERO || !sizes[axis].equals(b, x.sizes[axis]);
    if let [axis] = Vec::from_iter((0..x.rank()).filter(is_cut))[..] { Some(axis) } else { None }
}

/// As a result of a split, which it will share with its siblings, if `count` such pieces make up the axis.
fn one_piece(b: &mut Builder, x: &View, axis: usize, range: [Size; 2], count: usize) -> Result<Option<View>> {
    let (Some(own), [Some(start), Some(len @ 2..)]) = (x.place_of(axis), range.map(Size::known)) else {
        return Ok(None);
    };
    let is_whole = len.checked_mul(count as i64).map(Size::Known) == Some(x.sizes[axis]);
    if !is_whole || start % len != 0 || !(0..count as i64).contains(&(start / len)) {
        return Ok(None);
    }
    let (operands, mut sizes) = ([b.constant(Tensor::scalar(own as i32)), x.value], x.sizes.clone());
    sizes[axis] = range[1];
    let pieces = b.op_results(Split { num_split: count }, &operands)?;
    View::laid_out(pieces[(start / len) as usize], x.layout.clone(), sizes).checked(b).map(Some)
}

/// As a gather, which is how passes know the step of a sequence, if the box is all of `x` at one index.
fn one_step(b: &mut Builder, x: &View, starts: &[Size], sizes: &[Size]) -> Result<Option<View>> {
    let axis =
        only_cut(b, x, starts, sizes).filter(|&axis| sizes[axis] == ONE && starts[axis].known().is_none());
    let Some((axis, own)) = axis.and_then(|axis| Some((axis, x.place_of(axis)?))) else { return Ok(None) };
    let (index, mut layout, mut sizes) = (starts[axis].value(b)?, x.layout.clone(), x.sizes.clone());
    layout.remove(own);
    sizes[axis] = ONE;
    Ok(Some(View::laid_out(take_clamped(b, x.value, index, own)?, layout, sizes)))
}

pub fn take_clamped(b: &mut Builder, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let operands = [x, b.op(ClampIndices { axis }, &[indices, x])?, b.integer(axis as i64)];
    b.op(GatherV2 { batch_dims: 0 }, &operands)
}

pub fn cut(b: &mut Builder, x: &View, starts: &[Size], sizes: Vec<Size>) -> Result<View> {
    ensure!(
        sizes.iter().all(|size| size.known().is_none_or(|size| size >= 0)),
        "a slice cannot have a negative size"
    );
    if sizes == x.sizes && starts.iter().all(|&start| start == ZERO) {
        return Ok(x.clone());
    }
    let x = x.completed(b)?;
    let own = |list: &[Size], unit| {
        Vec::from_iter(x.layout.iter().map(|axis| axis.map_or(unit, |axis| list[axis])))
    };
    // An axis of size one that is cut to nothing would be missed.
    if (0..x.rank()).any(|axis| x.sizes[axis] == ONE && sizes[axis] != ONE) {
        let operands = [x.whole(b)?, Size::vector(b, starts)?, Size::vector(b, &sizes)?];
        return Ok(View::dense(b.op(Slice {}, &operands)?, sizes));
    }
    let operands = [x.value, Size::vector(b, &own(starts, ZERO))?, Size::vector(b, &own(&sizes, ONE))?];
    View::laid_out(b.op(Slice {}, &operands)?, x.layout, sizes).checked(b)
}

/// Moves the box back into `x`, where it would stand out.
pub fn cut_clamped(b: &mut Builder, x: &View, starts: &[View], sizes: Vec<Size>) -> Result<View> {
    ensure!(starts.len() == x.rank(), "it needs {} start indices", x.rank());
    let given = |(axis, start): (usize, &View)| match sizes[axis] == x.sizes[axis] {
        true => Ok(ZERO),
        false => as_index(b, start).and_then(|start| Ok(numbers(b, &start, 1)?[0])),
    };
    let starts = starts.iter().enumerate().map(given).collect::<Result<Vec<_>>>()?;
    if let Some(step) = one_step(b, x, &starts, &sizes)? {
        return Ok(step);
    }
    let clamp = |axis: usize| match starts[axis] {
        ZERO => Ok(ZERO),
        start => {
            let last = x.sizes[axis].apply(b, To::Sub, sizes[axis])?;
            start.then(b, &[(To::Minimum, last), (To::Maximum, ZERO)])
        }
    };
    let starts = (0..x.rank()).map(clamp).collect::<Result<Vec<_>>>()?;
    cut(b, x, &starts, sizes)
}

/// In `int64`, where the largest unsigned indices stay out of range on their own side.
pub fn as_index(b: &mut Builder, x: &View) -> Result<View> {
    ensure!(b.dtype(x.value).is_integer(), "indices cannot be {}", b.dtype(x.value));
    let is_huge = b.dtype(x.value) == DType::U64;
    x.with(if is_huge { b.apply_scalar(To::Minimum, x.value, 2_f64.powi(62))? } else { x.value })
        .cast(b, DType::I64)
}

fn write(b: &mut Builder, x: &View, update: &View, starts: &[Size], strides: &[Size]) -> Result<View> {
    let end = |axis: usize| update.sizes[axis].then(b, &[(To::Mul, strides[axis]), (To::Add, starts[axis])]);
    let ends = (0..x.rank()).map(end).collect::<Result<Vec<_>>>()?;
    let operands = [
        x.whole(b)?,
        Size::vector(b, starts)?,
        Size::vector(b, &ends)?,
        Size::vector(b, strides)?,
        update.whole(b)?,
    ];
    Ok(View::dense(b.op(TensorStridedSliceUpdate::read(&Default::default())?, &operands)?, x.sizes.clone()))
}

pub fn reverse(b: &mut Builder, x: &View, axes: &[usize]) -> Result<View> {
    let own =
        Vec::from_iter(axes.iter().filter_map(|&axis| x.layout.iter().position(|&own| own == Some(axis))));
    if own.is_empty() {
        return Ok(x.clone());
    }
    let own = axes_vector(b, own)?;
    Ok(x.with(b.op(ReverseV2 {}, &[x.value, own])?))
}

pub fn concatenate(b: &mut Builder, parts: &[View], axis: usize) -> Result<View> {
    ensure!(parts.iter().all(|part| part.rank() == parts[0].rank()), "the operands must have one rank");
    let mut operands = parts.iter().map(|part| part.whole(b)).collect::<Result<Vec<_>>>()?;
    operands.push(b.integer(axis as i64));
    let (joined, mut sizes) = (b.op(ConcatV2 {}, &operands)?, parts[0].sizes.clone());
    let total = parts.iter().try_fold(0_i64, |total, part| total.checked_add(part.sizes[axis].known()?));
    sizes[axis] = total.map_or(Size::Of(joined, axis), Size::Known);
    Ok(View::dense(joined, sizes))
}

/// The margins may be negative.
pub fn pad(b: &mut Builder, x: &View, filler: &View, [low, high, between]: &[Vec<Size>; 3]) -> Result<View> {
    ensure!(filler.rank() == 0, "the padding value must be a scalar");
    let (mut x, zeros) = (x.clone(), vec![ZERO; x.rank()]);
    let each = |b: &mut Builder, sizes: &[Size], steps: &dyn Fn(usize) -> Vec<(To, Size)>| {
        sizes.iter().enumerate().map(|(axis, size)| size.then(b, &steps(axis))).collect::<Result<Vec<_>>>()
    };
    if *between != zeros {
        let strides = each(b, between, &|_| vec![(To::Add, ONE)])?;
        let spread =
            |axis: usize| vec![(To::Mul, strides[axis]), (To::Sub, between[axis]), (To::Maximum, ZERO)];
        let sizes = each(b, &x.sizes, &spread)?;
        x = write(b, &filler.broadcast(&[], &sizes), &x, &zeros, &strides)?;
    }
    let sizes = each(b, &x.sizes, &|axis| vec![(To::Add, low[axis]), (To::Add, high[axis])])?;
    let [before, after] =
        [each(b, low, &|_| vec![(To::Maximum, ZERO)])?, each(b, high, &|_| vec![(To::Maximum, ZERO)])?];
    if before != zeros || after != zeros {
        let margins = Vec::from_iter(before.iter().zip(&after).flat_map(|(&before, &after)| [before, after]));
        let margins = View::dense(Size::vector(b, &margins)?, vec![Size::Known(margins.len() as i64)]);
        let margins = margins.reshaped(b, [x.rank() as i64, 2].map(Size::Known).into())?;
        let operands = [x.whole(b)?, margins.whole(b)?, filler.whole(b)?];
        let grown = each(b, &x.sizes, &|axis| vec![(To::Add, before[axis]), (To::Add, after[axis])])?;
        x = View::dense(b.op(PadV2 {}, &operands)?, grown);
    }
    if before == *low && after == *high {
        return Ok(x);
    }
    let starts = each(b, &before, &|axis| vec![(To::Sub, low[axis])])?;
    cut(b, &x, &starts, sizes)
}
