//! Reads examples in two passes. The first walks each example once and notes where the wanted features lie.
//! The second decodes one feature at a time, for many examples.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use runtime::Frame;
use smallvec::SmallVec;
use tensor::{Bool, DType, Error, Result, Shape, Strings, Tensor, bail, ensure, error};

use super::columns::{Column, pad};
use super::features::{Feature, Layout, ParseFeatures};
use super::wire;
use crate::Extent;
use crate::families::key_map::KeyMap;
use crate::families::strings::column::{self, longest_row, offsets_tensor, quoted};

/// Where a feature starts and ends in its example, or zeros if it is absent.
pub type Place = [u32; 2];

/// The number of the feature that each key names.
struct Index {
    keys: [Tensor; 3],
    numbers: KeyMap,
}

impl Index {
    fn new(keys: [&Tensor; 3], counts: [usize; 3]) -> Result<Self> {
        let mut numbers = KeyMap::with_capacity(2 * counts.iter().sum::<usize>());
        for (keys, count) in keys.into_iter().zip(counts) {
            ensure!(keys.len() == count, "expected {count} keys, got {keys:?}");
            for key in keys.strings()? {
                let next = numbers.len() as u32;
                let is_new = *numbers.get_or_insert_with(key, || next) == next;
                ensure!(is_new, "feature {} is asked for twice", quoted(key));
            }
        }
        Ok(Self { keys: keys.map(Tensor::clone), numbers })
    }

    fn has_keys(&self, keys: [&Tensor; 3]) -> bool {
        let are_equal = |(a, b): (&Tensor, &Tensor)| std::ptr::eq(a.bytes(), b.bytes()) || a == b;
        self.keys.iter().zip(keys).all(are_equal)
    }

    fn key(&self, feature: usize) -> &[u8] {
        self.keys
            .iter()
            .flat_map(|keys| keys.strings().into_iter().flatten())
            .nth(feature)
            .unwrap_or_default()
    }
}

pub struct Parser {
    op: ParseFeatures,
    pub features: Vec<Feature>,
    /// For the keys of the first call. They are operands, but all but always constant.
    index: OnceLock<Result<Index>>,
}

type Tensors = SmallVec<[Tensor; 3]>;

/// One call's operands.
pub struct Batch<'a> {
    parser: &'a Parser,
    index: &'a Index,
    pub serialized: &'a Tensor,
    examples: Strings<'a>,
    names: &'a Tensor,
    defaults: &'a [&'a Tensor],
}

impl Parser {
    pub fn new(op: ParseFeatures) -> Result<Self> {
        Ok(Self { features: op.features()?, op, index: OnceLock::new() })
    }

    /// Calls `body` with the first operands, which are those of a [`ParseFeatures`].
    pub fn with_batch<R>(&self, frame: &Frame, body: impl FnOnce(&Batch) -> Result<R>) -> Result<R> {
        let (op, serialized, names) = (&self.op, frame.input(0), frame.input(1));
        let shape = serialized.shape();
        ensure!(shape.len() <= 1, "serialized must be a scalar or a vector, got shape {shape:?}");
        ensure!(
            names.is_empty()
                || if op.sequence { names.len() == serialized.len() } else { names.shape() == shape },
            "names of shape {:?} do not fit examples of shape {shape:?}",
            names.shape()
        );
        let keys = [2, 3, 4].map(|at| frame.input(at));
        let new_index =
            || Index::new(keys, [&op.sparse_types, &op.dense_types, &op.ragged_types].map(Vec::len));
        let index = match self.index.get_or_init(new_index) {
            Ok(index) if index.has_keys(keys) => index,
            _ => &new_index()?,
        };
        let count = if op.lists { 1 } else { op.dense_types.len() };
        let defaults = &frame.inputs(ParseFeatures::DEFAULTS..ParseFeatures::DEFAULTS + count);
        body(&Batch {
            parser: self,
            index,
            serialized,
            examples: serialized.indexed_strings()?,
            names,
            defaults,
        })
    }

    /// The results of each feature. Both passes are split over the threads.
    pub fn parse(&self, frame: &Frame) -> Result<Vec<Result<Tensors>>> {
        self.with_batch(frame, |batch| {
            let (count, width) = (self.features.len(), batch.width());
            let mut table = frame.allocate(DType::U32, &[batch.serialized.len(), width, 2])?;
            let places = table.values_mut::<u32>()?.as_chunks_mut().0;
            let nanos = column::nanos(batch.serialized, 15 * width, 0)?;
            let failures = Mutex::new(Vec::new());
            frame.threads.for_each_chunk(places, width, nanos, |first, places| {
                if let Err(error) = batch.locate(first / width, places) {
                    failures.lock().unwrap_or_else(PoisonError::into_inner).push((first, error));
                }
            });
            let failures = failures.into_inner().unwrap_or_else(PoisonError::into_inner);
            if let Some((_, error)) = failures.into_iter().min_by_key(|&(first, _)| first) {
                return Err(error);
            }

            let mut results = Vec::from_iter((0..count).map(|_| Ok(Tensors::new())));
            frame.threads.for_each_chunk(&mut results, 1, nanos, |first, results| {
                let mut column = Column::default();
                for (result, number) in results.iter_mut().zip(first..) {
                    *result = batch.decode(number, places, &mut column).map_err(batch.in_feature(number));
                }
            });
            frame.release(table);
            Ok(results)
        })
    }
}

impl<'a> Batch<'a> {
    fn describe(&self, example: usize) -> String {
        let name = self.names.strings().into_iter().flatten().nth(example);
        format!("example {example}{}", name.map_or(String::new(), |name| format!(" ({})", quoted(name))))
    }

    fn in_feature(&self, number: usize) -> impl Fn(Error) -> Error {
        move |error| error.at(format_args!("feature {}", quoted(self.index.key(number))))
    }

    /// The number of places for each example.
    pub fn width(&self) -> usize {
        self.parser.features.len().max(1)
    }

    /// Notes where each feature lies in the examples from `first` on. Of several with one key, the last counts.
    pub fn locate(&self, first: usize, places: &mut [Place]) -> Result<()> {
        let (Parser { op, features, .. }, numbers) = (self.parser, &self.index.numbers);
        places.fill([0, 0]);
        for (places, at) in places.chunks_exact_mut(self.width()).zip(first..) {
            let example = self.examples.get(at);
            let walked = wire::features(example, 1 + u64::from(op.lists), |key, value| {
                let Some(number) = numbers.get(key) else { return };
                let is_dense = || matches!(features[number as usize].layout, Layout::Dense { .. });
                // In a plain example, a dense feature of no type counts as absent.
                if !value.is_empty() || op.sequence || !is_dense() {
                    let start = value.as_ptr().addr() - example.as_ptr().addr();
                    places[number as usize] = [start as u32, (start + value.len()) as u32];
                }
            });
            let malformed = || format!("{} cannot be parsed: {}", self.describe(at), quoted(example));
            walked.ok_or_else(|| error!(InvalidArgument, "{}", malformed()))?;
        }
        Ok(())
    }

    /// Adds a feature of the examples from `first` on to `column`, with any default in place. Gives its type.
    pub fn read(
        &self,
        number: usize,
        first: usize,
        places: &[Place],
        column: &mut Column<'a>,
    ) -> Result<DType> {
        let Feature { dtype, layout, .. } = &self.parser.features[number];
        let default =
            if let &Layout::Dense { index, .. } = layout { Some(self.defaults[index]) } else { None };
        self.gather(number, first, places, default, column).map_err(self.in_feature(number))?;
        Ok(*dtype)
    }

    /// Whether the dense feature with this number and index may be absent.
    fn is_optional(&self, number: usize, index: usize, block: &[usize], repeats: bool) -> Result<bool> {
        if self.parser.op.lists {
            let (optional, count) = (self.defaults[0], self.parser.op.dense_types.len());
            if optional.dtype() == DType::String {
                return Ok(optional.strings()?.any(|key| key == self.index.key(number)));
            }
            ensure!(optional.len() == count, "expected {count} flags for absent lists, got {optional:?}");
            return Ok(optional.values::<Bool>()?[index].get());
        }
        let (default, shape) = (self.defaults[index], self.defaults[index].shape());
        if repeats {
            ensure!(default.len() == 1, "its padding must be one element, got shape {shape:?}");
        } else {
            ensure!(default.is_empty() || shape == block, "its default has shape {shape:?}, not {block:?}");
        }
        Ok(!default.is_empty())
    }

    /// As [`Self::read`], but without a `default` the row of an absent feature is empty.
    fn gather(
        &self,
        number: usize,
        first: usize,
        places: &[Place],
        default: Option<&'a Tensor>,
        column: &mut Column<'a>,
    ) -> Result<()> {
        let Parser { op, features, .. } = self.parser;
        let Feature { dtype, layout, .. } = &features[number];
        let (is_optional, block, is_single) = match layout {
            Layout::Dense { index, block, repeats } => {
                (self.is_optional(number, *index, block, *repeats)?, Some(block), op.lists || !repeats)
            }
            _ => (true, None, false),
        };
        let size = block.map(|block| usize::product(block));
        let check = |count: usize| {
            let fits = |size| count == size || !is_single && count.is_multiple_of(size);
            ensure!(
                size.is_none_or(fits),
                "its {count} values do not fit shape {:?}",
                block.unwrap_or(&Shape::new())
            );
            Ok(())
        };
        column.begin(*dtype);
        let mut example = first;
        let mut read_all = std::convert::identity(
            #[inline(always)]
            |dtype| {
                for &[start, end] in places.iter().skip(number).step_by(features.len()) {
                    let mut message = &self.examples.get(example)[start as usize..end as usize];
                    ensure!(start != 0 || is_optional, "it is required, but absent");
                    if op.lists {
                        while !message.is_empty() {
                            let Some(feature) = wire::field(&mut message, wire::FIRST) else {
                                bail!("its list is malformed")
                            };
                            check(column.add(dtype, feature)?)?;
                        }
                        column.list_splits.push(column.splits.len() - 1);
                    } else if start == 0 {
                        default.map_or(Ok(()), |all| column.extend(all, std::iter::once(0..all.len())))?;
                        column.end_row(dtype);
                    } else {
                        check(column.add(dtype, message)?)?;
                    }
                    example += 1;
                }
                Ok(())
            },
        );
        // Each type gets a loop of its own.
        let outcome = match dtype {
            DType::F32 => read_all(DType::F32),
            DType::I64 => read_all(DType::I64),
            _ => read_all(DType::String),
        };
        outcome.map_err(|error: Error| error.at(self.describe(example)))
    }

    fn decode(&self, number: usize, places: &[Place], column: &mut Column<'a>) -> Result<Tensors> {
        column.clear();
        column.list_splits.push(0);
        self.gather(number, 0, places, None, column)?;
        let (op, Feature { dtype, layout, .. }) = (&self.parser.op, &self.parser.features[number]);
        let (values, batch) = (column.values(*dtype, self.serialized)?, self.serialized.shape());
        let Column { splits, list_splits, .. } = &*column;
        let outer = if op.lists { list_splits } else { splits };
        let mut results = Tensors::new();
        match layout {
            Layout::Sparse => {
                let [indices, shape] = column.sparse(op.lists, !batch.is_empty())?;
                results.extend([indices, values, shape]);
            }
            Layout::Dense { index, block, repeats } => {
                let size = if op.lists { 1 } else { usize::product(block) };
                let mut shape = Shape::from_slice(batch);
                shape.extend(
                    repeats.then(|| longest_row(outer) / size).into_iter().chain(block.iter().copied()),
                );
                let offset = |at: usize| if op.lists { splits[at] } else { at };
                let blocks =
                    outer.windows(2).map(|rows| Range { start: offset(rows[0]), end: offset(rows[1]) });
                let padding = if op.lists { &Tensor::zeros(*dtype, &[])? } else { self.defaults[*index] };
                results.push(pad(values, blocks, &shape, padding)?);
                if op.lists {
                    let lengths = Vec::from_iter(outer.windows(2).map(|rows| rows[1] - rows[0]));
                    results.push(offsets_tensor(DType::I64, &lengths)?.reshape(batch)?);
                }
            }
            &Layout::Ragged { splits: split_type } => {
                results.push(values);
                // A lone example has no splits. TensorFlow gives these shapes in their place.
                results.push(match batch {
                    [] => Tensor::zeros(split_type, if op.sequence { &[] } else { &[0] })?,
                    _ => offsets_tensor(split_type, outer)?,
                });
                if op.lists {
                    results.push(offsets_tensor(split_type, splits)?);
                }
            }
        }
        Ok(results)
    }
}
