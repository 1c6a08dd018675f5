//! Tensor lists and tensor arrays, each as one tensor whose rows are the elements.

use ir::Value;
use tensor::{DType, PartialShape, Result, bail, ensure};

use super::held::Held;
use super::hlo::{Hlo, ONE, Size, ZERO};
use super::source::{Source, needed};

pub type Rule = fn(&Hlo, &Source) -> Result<Vec<Held>>;

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "TensorListReserve" => |h, s| {
            Ok(vec![shaped(h, unset(s.number(1)?, false), s.attribute("element_dtype")?, declared(s, 0)?)])
        },
        "EmptyTensorList" => |h, s| {
            let bound = needed(s.number(1)?.known(), "the most elements")?;
            let list = unset(Size::Known(bound.max(0)), bound >= 0);
            Ok(vec![shaped(h, list, s.attribute("element_dtype")?, declared(s, 0)?)])
        },
        "TensorListFromTensor" => |_, s| Ok(vec![Held::List { rows: s.ranked(0, 1..)?, len: None }]),
        "TensorListLength" => |h, s| Ok(vec![length(h, s.held(0)?)?]),
        "TensorListElementShape" => {
            |h, s| Ok(vec![Held::Tensor(h.cast(h.vector(&h.sizes(rows(h, s.held(0)?)?)[1..]), s.dtype()))])
        }
        "TensorListStack" => |h, s| Ok(vec![Held::Tensor(read(h, s, 1)?)]),
        "TensorListGetItem" => |h, s| Ok(vec![Held::Tensor(h.row(read(h, s, 2)?, 0, s.number(1)?))]),
        "TensorListGather" => |h, s| Ok(vec![Held::Tensor(h.take(read(h, s, 2)?, s.x(1)?, 0, 0))]),
        "TensorListConcatV2" => |h, s| {
            let rows = rows(h, s.held(0)?)?;
            let fits = |len: &Size| h.sizes(rows).get(1) == Some(len);
            ensure!(
                s.numbers(2)?.iter().all(fits),
                Unimplemented,
                "the elements of a list must have one shape"
            );
            concatenate(h, rows)
        },
        "TensorListSetItem" => |h, s| {
            let list = if s.attribute("resize_if_index_out_of_bounds")? {
                grown(h, s.held(0)?, s.number(1)?)?
            } else {
                s.held(0)?
            };
            Ok(vec![write(h, list, s.number(1)?, s.x(2)?)?])
        },
        "TensorListScatterIntoExistingList" => |h, s| {
            Ok(vec![scatter(h, grown(h, s.held(0)?, last_index(h, s, 2)?)?, s.x(2)?, s.ranked(1, 1..)?)?])
        },
        "TensorListScatterV2" => |h, s| {
            let list =
                grown(h, unset(h.compute("maximum", s.number(3)?, ZERO), false), last_index(h, s, 1)?)?;
            Ok(vec![scatter(h, list, s.x(1)?, s.ranked(0, 1..)?)?])
        },
        "TensorListSplit" => |h, s| Ok(vec![split(h, s, [0, 2])?]),
        "TensorListResize" => |h, s| Ok(vec![resized(h, s.held(0)?, s.number(1)?)?]),
        "TensorListPushBack" => |h, s| {
            let item = s.x(1)?;
            Ok(vec![match shaped(h, s.held(0)?, h.dtype(item), Some(h.sizes(item))) {
                Held::List { rows, len: Some(len) } => Held::List {
                    rows: set_row(h, rows, Size::Given(len), item)?,
                    len: Some(h.with("add", len, 1.0)),
                },
                Held::List { rows, .. } if h.rank(rows) == h.rank(item) + 1 => {
                    Held::List { rows: h.concatenate(&[rows, h.expand(item, 0)], 0), len: None }
                }
                _ => bail!(Unimplemented, "the elements of a list must have one rank"),
            }])
        },
        "TensorListPopBack" => |h, s| {
            let Held::List { rows, len } = s.held(0)? else { bail!("the list is empty") };
            let last = h.compute("subtract", len.map_or(h.sizes(rows)[0], Size::Given), ONE);
            let rest = if len.is_some() { rows } else { h.narrow(rows, 0, ZERO, last) };
            Ok(vec![
                Held::List { rows: rest, len: len.map(|_| h.number(last)) },
                Held::Tensor(h.row(rows, 0, last)),
            ])
        },
        _ => return array_rule(name),
    })
}

/// An array is one of the function's states. Its flows, which only order its ops, are zeros.
fn array_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "TensorArrayV3" => |h, s| {
            ensure!(
                !s.attribute::<bool>("dynamic_size")?,
                Unimplemented,
                "a tensor array that grows has no bound"
            );
            let list = shaped(
                h,
                unset(s.number(0)?, false),
                s.attribute("dtype")?,
                known_shape(&s.attribute("element_shape")?),
            );
            let mut states = s.function.states.borrow_mut();
            states.push(list);
            Ok(vec![Held::Handle(states.len() - 1), flow(h)])
        },
        "TensorArrayWriteV3" => {
            |h, s| s.assign(write(h, s.state()?, s.number(1)?, s.x(2)?)?).map(|()| vec![flow(h)])
        }
        "TensorArrayScatterV3" => {
            |h, s| s.assign(scatter(h, s.state()?, s.x(1)?, s.ranked(2, 1..)?)?).map(|()| vec![flow(h)])
        }
        "TensorArraySplitV3" => |h, s| s.assign(split(h, s, [1, 2])?).map(|()| vec![flow(h)]),
        "TensorArrayReadV3" => |h, s| Ok(vec![Held::Tensor(h.row(rows(h, s.state()?)?, 0, s.number(1)?))]),
        "TensorArrayGatherV3" => |h, s| {
            let list = shaped(h, s.state()?, s.dtype(), known_shape(&s.attribute("element_shape")?));
            Ok(vec![Held::Tensor(h.take(rows(h, list)?, s.x(1)?, 0, 0))])
        },
        "TensorArrayConcatV3" => |h, s| concatenate(h, rows(h, s.state()?)?),
        "TensorArraySizeV3" => |h, s| Ok(vec![length(h, s.state()?)?]),
        "TensorArrayCloseV3" => |_, _| Ok(Vec::new()),
        _ => return None,
    })
}

fn flow(h: &Hlo) -> Held {
    Held::Tensor(h.scalar(DType::F32, 0.0))
}

fn unset(capacity: Size, is_bounded: bool) -> Held {
    Held::Unset { capacity, is_bounded }
}

fn known_shape(shape: &PartialShape) -> Option<Vec<Size>> {
    Some(shape.to_shape()?.iter().map(|&size| Size::Known(size as i64)).collect())
}

/// The sizes in an `element_shape` operand, if none of them may be open.
fn declared(s: &Source, index: usize) -> Result<Option<Vec<Size>>> {
    let is_size = |size: &Size| matches!(size, Size::Known(0..) | Size::Of(..));
    Ok(Some(s.numbers(index)?).filter(|sizes| s.fact(index).rank() == Some(1) && sizes.iter().all(is_size)))
}

/// Gives the elements of a list these sizes, if they have none yet.
fn shaped(h: &Hlo, list: Held, dtype: DType, sizes: Option<Vec<Size>>) -> Held {
    match (list, sizes.filter(|_| super::function::has_type(dtype))) {
        (Held::Unset { capacity, is_bounded }, Some(sizes)) => Held::List {
            rows: h.fill(dtype, 0.0, &[vec![capacity], sizes].concat()),
            len: is_bounded.then(|| h.number(ZERO)),
        },
        _ => list,
    }
}

fn rows(h: &Hlo, list: Held) -> Result<Value> {
    match list {
        Held::List { rows, len } => Ok(len.map_or(rows, |len| h.narrow(rows, 0, ZERO, Size::Given(len)))),
        _ => needed(None, "the shape of a list's elements"),
    }
}

/// The rows of the first operand, with the `element_shape` at this index.
fn read(h: &Hlo, s: &Source, shape: usize) -> Result<Value> {
    let sizes = declared(s, shape)?;
    let rows = rows(h, shaped(h, s.held(0)?, s.dtype(), sizes.clone()))?;
    sizes.map_or(Ok(()), |sizes| check_rows(h, rows, &sizes)).map(|()| rows)
}

fn len_of(h: &Hlo, list: Held) -> Result<Size> {
    match list {
        Held::Unset { capacity, is_bounded } => Ok(if is_bounded { ZERO } else { capacity }),
        Held::List { rows, len } => Ok(len.map_or(h.sizes(rows)[0], Size::Given)),
        _ => bail!(Unimplemented, "it takes a variant that is no list"),
    }
}

fn length(h: &Hlo, list: Held) -> Result<Held> {
    Ok(Held::Tensor(h.cast(h.number(len_of(h, list)?), DType::I32)))
}

fn resized(h: &Hlo, list: Held, len: Size) -> Result<Held> {
    let Held::List { .. } = list else { return Ok(unset(len, false)) };
    let rows = rows(h, list)?;
    let mut margins = vec![[ZERO; 2]; h.rank(rows)];
    margins[0][1] = h.compute("subtract", len, h.sizes(rows)[0]);
    Ok(Held::List { rows: h.pad(rows, h.scalar(h.dtype(rows), 0.0), &margins), len: None })
}

fn grown(h: &Hlo, list: Held, last: Size) -> Result<Held> {
    resized(h, list, h.steps(last, &[("add", ONE), ("maximum", len_of(h, list)?)]))
}

fn last_index(h: &Hlo, s: &Source, index: usize) -> Result<Size> {
    Ok(match s.fact(index).integers() {
        Some(known) => Size::Known(known.into_iter().max().unwrap_or(-1)),
        None => Size::Given(h.reduce("maximum", h.flatten(h.cast(s.x(index)?, DType::I64)), -1.0, &[0])),
    })
}

fn check_rows(h: &Hlo, rows: Value, item: &[Size]) -> Result<()> {
    let (own, agree) =
        (h.sizes(rows), |(a, b): (&Size, &Size)| a.known().zip(b.known()).is_none_or(|(a, b)| a == b));
    ensure!(
        own.len() == item.len() + 1 && own[1..].iter().zip(item).all(agree),
        Unimplemented,
        "the elements of a list must have one shape"
    );
    Ok(())
}

fn set_row(h: &Hlo, rows: Value, index: Size, item: Value) -> Result<Value> {
    check_rows(h, rows, &h.sizes(item))?;
    Ok(if h.sizes(rows)[0] == ZERO {
        rows
    } else {
        h.update(rows, h.expand(item, 0), &[vec![index], vec![ZERO; h.rank(item)]].concat())
    })
}

fn write(h: &Hlo, list: Held, index: Size, item: Value) -> Result<Held> {
    let Held::List { rows, len } = shaped(h, list, h.dtype(item), Some(h.sizes(item))) else {
        return needed(None, "a list's size");
    };
    Ok(Held::List { rows: set_row(h, rows, index, item)?, len })
}

fn scatter(h: &Hlo, list: Held, indices: Value, items: Value) -> Result<Held> {
    let row = h.sizes(items)[1..].to_vec();
    let Held::List { rows, len } = shaped(h, list, h.dtype(items), Some(row.clone())) else {
        return needed(None, "a list's size");
    };
    check_rows(h, rows, &row).map(|()| Held::List { rows: h.scatter_rows(None, rows, indices, items), len })
}

/// Of the operands at these places: a tensor, and the lengths of its pieces.
fn split(h: &Hlo, s: &Source, [tensor, lens]: [usize; 2]) -> Result<Held> {
    let (x, lens) = (s.ranked(tensor, 1..)?, s.integers(lens)?);
    ensure!(
        lens.iter().all(|&len| len == lens[0]),
        Unimplemented,
        "the elements of a list must have one shape"
    );
    let leading = [lens.len() as i64, lens.first().copied().unwrap_or(0)].map(Size::Known);
    Ok(Held::List { rows: h.reshape(x, &[&leading, &h.sizes(x)[1..]].concat()), len: None })
}

fn concatenate(h: &Hlo, rows: Value) -> Result<Vec<Held>> {
    let sizes = h.sizes(rows);
    let Some((leading @ [count, len], rest)) = sizes.split_first_chunk() else {
        bail!("scalars cannot be joined")
    };
    Ok([h.reshape(rows, &[&[h.product(leading)], rest].concat()), h.broadcast(h.number(*len), &[*count])]
        .map(Held::Tensor)
        .into())
}
