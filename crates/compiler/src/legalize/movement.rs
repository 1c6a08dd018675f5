//! Primitives that read shapes, and that reshape, cut, pad, join and repeat.

use ir::Value;
use ops::families::shape::{Conform, Sizes};
use ops::families::slice::{Cut, StridedSlice};
use tensor::{Result, bail, ensure, resolve_axis};

use super::hlo::{Hlo, ONE, Size, ZERO};
use super::source::{Rule, Source, needed};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "EnsureShape" | "CheckNumerics" | "Print" => |_, s| Ok(vec![s.x(0)?]),
        "Shape" => |h, s| Ok(vec![h.cast(h.vector(&h.sizes(s.x(0)?)), s.dtype())]),
        "Size" => |h, s| Ok(vec![h.cast(h.number(h.product(&h.sizes(s.x(0)?))), s.dtype())]),
        "Sizes" => sizes,
        "OtherAxes" => |h, s| {
            let rank = h.rank(s.x(0)?);
            let axis = resolve_axis(s.attribute("axis")?, rank)? as i64;
            Ok(vec![
                h.vector(&Vec::from_iter((0..rank as i64).filter(|&other| other != axis).map(Size::Known))),
            ])
        },
        "BroadcastArgs" => |h, s| {
            let (mut long, mut short) = (s.numbers(0)?, s.numbers(1)?);
            if long.len() < short.len() {
                (long, short) = (short, long);
            }
            long.iter_mut()
                .rev()
                .zip(short.into_iter().rev())
                .for_each(|(size, other)| *size = h.wider(*size, other));
            Ok(vec![h.cast(h.vector(&long), s.dtype())])
        },
        "Conform" => |h, s| {
            let (x, rank) = (s.x(0)?, h.rank(s.x(1)?));
            let ([size], &[axis]) = (&h.sizes(x)[..], &s.read::<Conform>()?.axis[..]) else {
                return Ok(vec![x]);
            };
            Ok(vec![h.reshape(x, &[vec![*size], vec![ONE; rank - resolve_axis(axis, rank)? - 1]].concat())])
        },
        "Reshape" => reshape,
        "ExpandDims" => |h, s| s.x(0).and_then(|x| Ok(vec![h.expand(x, s.axis(1, h.rank(x) + 1)?)])),
        "Squeeze" => |h, s| {
            let (x, named) = (s.x(0)?, s.attribute::<Vec<i64>>("squeeze_dims")?);
            let axes = match named[..] {
                [] => (0..)
                    .zip(needed(Size::all_known(&h.sizes(x)), "the shape")?)
                    .filter(|axis| axis.1 == 1)
                    .map(|axis| axis.0)
                    .collect(),
                _ => named.iter().map(|&axis| resolve_axis(axis, h.rank(x))).collect::<Result<Vec<_>>>()?,
            };
            Ok(vec![h.squeeze(x, &axes)])
        },
        "Transpose" => |h, s| {
            let x = s.x(0)?;
            Ok(vec![h.transpose(x, &s.list(1, h.rank(x)).and_then(|_| s.axes(1, h.rank(x)))?)])
        },
        "ReverseV2" => |h, s| s.x(0).and_then(|x| Ok(vec![h.reverse(x, &s.axes(1, h.rank(x))?)])),
        "BroadcastTo" => |h, s| {
            let sizes = s.settled(s.numbers(1)?);
            Ok(vec![h.broadcast(s.ranked(0, ..=sizes.len())?, &sizes)])
        },
        "Fill" => |h, s| Ok(vec![h.broadcast(h.reshape(s.x(1)?, &[]), &s.settled(s.numbers(0)?))]),
        "Tile" => |h, s| {
            let x = s.x(0)?;
            let pairs =
                Vec::from_iter(s.list(1, h.rank(x))?.into_iter().zip(h.sizes(x)).map(<[Size; 2]>::from));
            let spread =
                h.spread(x, &Vec::from_iter((0..pairs.len()).map(|axis| 2 * axis + 1)), pairs.as_flattened());
            Ok(vec![h.reshape(spread, &s.settled(pairs.iter().map(|pair| h.product(pair)).collect()))])
        },
        "ConcatV2" => |h, s| {
            // Old graphs join scalars as vectors.
            let parts = Vec::from_iter(
                s.all(0..s.count() - 1)?.into_iter().map(|x| if h.rank(x) == 0 { h.expand(x, 0) } else { x }),
            );
            join(h, &parts, s.axis(s.count() - 1, h.rank(parts[0]))?)
        },
        "Pack" => |h, s| {
            let rank = h.rank(s.x(0)?);
            let axis = resolve_axis(s.attribute("axis")?, rank + 1)?;
            join(
                h,
                &(0..s.count())
                    .map(|at| Ok(h.expand(s.ranked(at, rank..=rank)?, axis)))
                    .collect::<Result<Vec<_>>>()?,
                axis,
            )
        },
        "Unpack" => |h, s| {
            let x = s.x(0)?;
            let axis = resolve_axis(s.attribute("axis")?, h.rank(x))?;
            Ok((0..s.op.results.len() as i64).map(|index| h.row(x, axis, Size::Known(index))).collect())
        },
        "Split" => |h, s| {
            let (x, count) = (s.x(1)?, s.op.results.len());
            let axis = s.axis(0, h.rank(x))?;
            Ok(split(
                h,
                x,
                axis,
                &vec![h.compute("divide", h.sizes(x)[axis], Size::Known(count as i64)); count],
            ))
        },
        "SplitV" => |h, s| {
            let (x, lens) = (s.x(0)?, s.list(1, s.op.results.len())?);
            let axis = s.axis(2, h.rank(x))?;
            let rest = lens.iter().fold(h.compute("subtract", h.sizes(x)[axis], ONE), |rest, &len| {
                h.compute("subtract", rest, len)
            });
            Ok(split(h, x, axis, &Vec::from_iter(lens.iter().map(|&len| h.if_negative(len, || rest, len)))))
        },
        "Slice" => |h, s| {
            let (x, own) = s.x(0).map(|x| (x, h.sizes(x)))?;
            let (starts, lens) = (s.list(1, own.len())?, s.list(2, own.len())?);
            let len = |axis: usize| {
                h.if_negative(lens[axis], || h.compute("subtract", own[axis], starts[axis]), lens[axis])
            };
            Ok(vec![h.slice(x, &starts, &s.settled((0..own.len()).map(len).collect()), &vec![1; own.len()])])
        },
        "StridedSlice" => |h, s| {
            let x = s.x(0)?;
            let Selection { starts, lens, strides, reversed, result } = Selection::of(h, s, x)?;
            Ok(vec![
                h.reshape(h.slice(h.reverse(x, &reversed), &starts, &lens, &strides), &s.settled(result)),
            ])
        },
        "TensorStridedSliceUpdate" => update_slice,
        "PadV2" => |h, s| {
            let x = s.x(0)?;
            Ok(vec![h.pad(x, h.reshape(s.x(2)?, &[]), s.list(1, 2 * h.rank(x))?.as_chunks().0)])
        },
        _ => return None,
    })
}

fn sizes(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (Sizes { terms, is_scalar, dtype }, sources) = (s.read()?, s.all(0..s.count())?);
    let term = |term: &Vec<i64>| {
        let size =
            |&[source, axis]: &[i64; 2]| h.sizes(*sources.get(source as usize)?).get(axis as usize).copied();
        let factors = term.get(1..)?.as_chunks().0.iter().map(size).chain([Some(Size::Known(term[0]))]);
        Some(h.product(&factors.collect::<Option<Vec<_>>>()?))
    };
    let Some(terms) = terms.iter().map(term).collect::<Option<Vec<_>>>() else {
        bail!("the sizes do not exist")
    };
    Ok(vec![h.cast(if is_scalar { h.number(terms[0]) } else { h.vector(&terms) }, dtype)])
}

fn reshape(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (x, mut sizes) = (s.x(0)?, s.settled(s.numbers(1)?));
    if let Some(dims) = s.function.fact(s.op.results[0]).dims() {
        sizes.iter_mut().zip(dims).for_each(|(size, &dim)| *size = s.function.size_of(dim).unwrap_or(*size));
    }
    let rest = || {
        let (mut own, mut given) = (h.sizes(x), Vec::new());
        for size in sizes.iter().map(|&size| h.if_negative(size, || ONE, size)) {
            match own.iter().position(|&other| other == size) {
                Some(at) => drop(own.remove(at)),
                None => given.push(size),
            }
        }
        // Where a zero is asked for, TensorFlow divides as if no size were zero.
        let without_zeros = |sizes: &[Size]| {
            h.product(&Vec::from_iter(sizes.iter().map(|&size| h.compute("maximum", size, ONE))))
        };
        let has_zero = h.compute("subtract", h.product(&given), ONE);
        h.compute(
            "divide",
            h.if_negative(has_zero, || without_zeros(&own), h.product(&own)),
            without_zeros(&given),
        )
    };
    Ok(vec![h.reshape(x, &Vec::from_iter(sizes.iter().map(|&size| h.if_negative(size, rest, size))))])
}

fn join(h: &Hlo, parts: &[Value], axis: usize) -> Result<Vec<Value>> {
    ensure!(parts.iter().all(|&part| h.rank(part) == h.rank(parts[0])), "the parts must have one rank");
    Ok(vec![h.concatenate(parts, axis)])
}

fn split(h: &Hlo, x: Value, axis: usize, lens: &[Size]) -> Vec<Value> {
    let (mut start, mut parts) = (ZERO, Vec::new());
    for &len in lens {
        parts.push(h.narrow(x, axis, start, len));
        start = h.compute("add", start, len);
    }
    parts
}

/// What a strided slice takes of a tensor whose `reversed` axes have been turned round.
#[derive(Default)]
struct Selection {
    starts: Vec<Size>,
    lens: Vec<Size>,
    strides: Vec<i64>,
    reversed: Vec<usize>,
    result: Vec<Size>,
}

impl Selection {
    fn of(h: &Hlo, s: &Source, x: Value) -> Result<Self> {
        let (op, steps, own) = (s.read::<StridedSlice>()?, s.integers(3)?, h.sizes(x));
        let (begins, ends, mut this) = (s.list(1, steps.len())?, s.list(2, steps.len())?, Self::default());
        for cut in op.cuts(own.len(), steps.len())? {
            let size = own.get(this.starts.len()).copied().unwrap_or(ONE);
            let wrapped = |index: Size| h.if_negative(index, || h.compute("add", index, size), index);
            let (start, len, stride) = match cut {
                Cut::NewAxis => {
                    this.result.push(ONE);
                    continue;
                }
                Cut::Whole => (ZERO, size, 1),
                Cut::Index(entry) => (wrapped(begins[entry]), ONE, 1),
                Cut::Range(entry) => {
                    let (step, is_open) = (steps[entry], |mask: i64| mask >> entry & 1 == 1);
                    ensure!(step != 0 && step != i64::MIN, "a stride cannot be {step}");
                    let bound = |index: Size| {
                        let index = if step > 0 {
                            wrapped(index)
                        } else {
                            h.steps(size, &[("subtract", ONE), ("subtract", wrapped(index))])
                        };
                        if index == ZERO {
                            ZERO
                        } else {
                            h.steps(index, &[("maximum", ZERO), ("minimum", size)])
                        }
                    };
                    let start = if is_open(op.begin_mask) { ZERO } else { bound(begins[entry]) };
                    let end = if is_open(op.end_mask) { size } else { bound(ends[entry]) };
                    let [gap, stride] = [step.abs() - 1, step.abs()].map(Size::Known);
                    let span = if start == ZERO {
                        end
                    } else {
                        h.steps(end, &[("subtract", start), ("maximum", ZERO)])
                    };
                    this.reversed.extend((step < 0).then_some(this.starts.len()));
                    (start, h.steps(span, &[("add", gap), ("divide", stride)]), step.abs())
                }
            };
            this.result.extend((!matches!(cut, Cut::Index(_))).then_some(len));
            this.starts.push(start);
            this.lens.push(len);
            this.strides.push(stride);
        }
        Ok(this)
    }
}

pub fn update_slice(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let x = s.x(0)?;
    let Selection { starts, lens, strides, reversed, result } = Selection::of(h, s, x)?;
    let part = h.reshape(h.broadcast(s.ranked(4, ..=result.len())?, &result), &lens);
    let turned = h.reverse(x, &reversed);
    let updated = if strides.iter().all(|&stride| stride == 1) {
        h.update(turned, part, &starts)
    } else {
        let all = h.flatten(turned);
        let places = h.slice(
            h.reshape(h.iota(tensor::DType::I64, &h.sizes(all), 0), &h.sizes(x)),
            &starts,
            &lens,
            &strides,
        );
        h.reshape(h.scatter_rows(None, all, places, part), &h.sizes(x))
    };
    Ok(vec![h.reverse(updated, &reversed)])
}
