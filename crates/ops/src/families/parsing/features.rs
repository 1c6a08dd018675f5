//! The primitive under every op that parses a `tf.Example` or a `tf.SequenceExample`.
//!
//! It makes two passes, each split over threads. The first walks each example once and notes where the wanted
//! features lie. The second decodes each feature for the whole batch, straight into its results.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use hashbrown::HashMap;
use ir::Attributes;
use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{Bool, DType, Error, PartialShape, Result, Shape, Tensor, bail, element_count, ensure};

use super::columns::{Column, pad};
use super::wire;
use crate::families::strings::column::{self, longest_row, offsets_tensor, quoted, sparse_shapes};
use crate::{Bind, Contents, Declaration, Dim, Dims, Extent, Fact, Primitive};

/// The index of the first operand after the keys.
const DEFAULTS: usize = 5;

/// Where a feature starts and ends in its example, or zeros if it is absent.
type Place = [u32; 2];

op! {
    /// The results are lists: sparse indices, values and shapes; dense values; ragged values and splits.
    /// With `lists`, lengths follow the dense values, and outer splits the ragged values.
    primitive ff.ParseFeatures(
        serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string,
        defaults: [Tdefaults],
    ) -> (results: [Tresults]);
    attrs {
        /// Whether the messages are `tf.SequenceExample`s.
        sequence: bool,
        /// Whether to read their feature lists, and not their context. The one default then tells which dense
        /// lists may be absent, by flags or by their keys.
        lists: bool,
        sparse_types: Vec<DType>,
        dense_types: Vec<DType>,
        dense_shapes: Vec<PartialShape>,
        ragged_types: Vec<DType>,
        split_types: Vec<DType>,
    }
}

#[derive(Clone)]
enum Layout {
    Sparse,
    /// Any number of blocks of this shape if `repeats`, else one. `index` counts dense features.
    Dense {
        index: usize,
        block: Shape,
        repeats: bool,
    },
    Ragged {
        splits: DType,
    },
}

struct Feature {
    dtype: DType,
    layout: Layout,
    /// The positions of its results among all.
    results: SmallVec<[usize; 3]>,
}

impl ParseFeatures {
    /// In the order of their keys: sparse, dense, ragged.
    fn features(&self) -> Result<Vec<Feature>> {
        let (dense, shapes) = (self.dense_types.len(), self.dense_shapes.len());
        ensure!(dense == shapes, "there are {dense} dense features, but {shapes} shapes");
        let (ragged, splits) = (self.ragged_types.len(), self.split_types.len());
        ensure!(ragged == splits, "there are {ragged} ragged features, but {splits} types of splits");
        let dense_layout = |(index, shape): (usize, &PartialShape)| {
            let (dims, repeats) = match shape.dims() {
                Some([None, rest @ ..]) if !self.sequence => (Some(rest), true),
                dims => (dims, self.lists),
            };
            let block: Option<Shape> = dims.and_then(|dims| dims.iter().copied().collect());
            let Some(block) = block else { bail!("a dense feature cannot have shape {shape}") };
            ensure!(element_count(&block)? > 0 || !repeats, "a list cannot have empty rows of shape {shape}");
            Ok(Layout::Dense { index, block, repeats })
        };
        let dense_layouts = self.dense_shapes.iter().enumerate().map(dense_layout).collect::<Result<_>>()?;
        let ragged_layouts = self.split_types.iter().map(|&splits| Layout::Ragged { splits }).collect();
        let groups: [(_, Vec<_>, _); 3] = [
            (&self.sparse_types, vec![Layout::Sparse; self.sparse_types.len()], 3),
            (&self.dense_types, dense_layouts, 1 + usize::from(self.lists)),
            (&self.ragged_types, ragged_layouts, 2 + usize::from(self.lists)),
        ];
        let (mut features, mut first) = (Vec::new(), 0);
        for (types, layouts, lists) in groups {
            for (at, (&dtype, layout)) in types.iter().zip(layouts).enumerate() {
                ensure!(
                    matches!(dtype, DType::F32 | DType::I64 | DType::String),
                    "a feature cannot be {dtype}"
                );
                let results = (0..lists).map(|list| first + list * types.len() + at).collect();
                features.push(Feature { dtype, layout, results });
            }
            first += lists * types.len();
        }
        Ok(features)
    }
}

impl Primitive for ParseFeatures {
    fn result_types(attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        let op = Self::read(attributes)?;
        let defaults = operands.get(DEFAULTS..).unwrap_or_default();
        ensure!(
            operands.len() >= DEFAULTS
                && if op.lists { defaults.len() == 1 } else { defaults == op.dense_types },
            "dense features of types {:?} cannot have defaults of types {defaults:?}",
            op.dense_types
        );
        let mut types = Vec::new();
        for Feature { dtype, layout, results } in op.features()? {
            types.extend(results.into_iter().zip(match layout {
                Layout::Sparse => [DType::I64, dtype, DType::I64],
                Layout::Dense { .. } => [dtype, DType::I64, DType::I64],
                Layout::Ragged { splits } => [dtype, splits, splits],
            }));
        }
        types.sort_by_key(|&(position, _)| position);
        Ok(types.into_iter().map(|(_, dtype)| dtype).collect())
    }

    fn infer(&self, operands: &[&Fact], facts: &mut [Fact]) -> Option<()> {
        let batch = operands[0].dims().filter(|batch| batch.len() <= 1)?;
        for Feature { layout, results, .. } in self.features().ok()? {
            let mut shape = Dims::from_slice(batch);
            match layout {
                Layout::Sparse => {
                    shape.extend(std::iter::repeat_n(Dim::UNKNOWN, 1 + usize::from(self.lists)));
                    sparse_shapes(facts.get_disjoint_mut(*results.first_chunk()?).ok()?, shape.len());
                    facts[results[2]].contents = Contents::Symbolic(shape);
                }
                Layout::Dense { block, repeats, .. } => {
                    results[1..].iter().for_each(|&lengths| facts[lengths].shape = Some(shape.clone()));
                    shape.extend(
                        repeats.then_some(Dim::UNKNOWN).into_iter().chain(block.into_iter().map(Dim::of)),
                    );
                    facts[results[0]].shape = Some(shape);
                }
                Layout::Ragged { .. } => {
                    results.iter().for_each(|&result| _ = facts[result].set_rank(1));
                    facts[results[1]].set_rank(if self.sequence { batch.len() } else { 1 });
                }
            }
        }
        Some(())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let parser = Parser { features: self.features()?, op: self, index: OnceLock::new() };
        Ok(Kernel::new(move |frame| {
            for (feature, tensors) in parser.features.iter().zip(parser.parse(frame)?) {
                feature.results.iter().zip(tensors?).for_each(|(&at, tensor)| frame.set(at, tensor));
            }
            Ok(())
        }))
    }
}

/// The number of the feature that each key names.
struct Index {
    keys: [Tensor; 3],
    numbers: HashMap<Box<[u8]>, u32>,
}

impl Index {
    fn new(keys: [&Tensor; 3], counts: [usize; 3]) -> Result<Self> {
        let mut numbers = HashMap::new();
        for (keys, count) in keys.into_iter().zip(counts) {
            ensure!(keys.len() == count, "expected {count} keys, got {keys:?}");
            for key in keys.strings()? {
                let earlier = numbers.insert(key.into(), numbers.len() as u32);
                ensure!(earlier.is_none(), "feature {} is asked for twice", quoted(key));
            }
        }
        Ok(Self { keys: keys.map(Tensor::clone), numbers })
    }

    fn key(&self, feature: usize) -> &[u8] {
        self.keys
            .iter()
            .flat_map(|keys| keys.strings().into_iter().flatten())
            .nth(feature)
            .unwrap_or_default()
    }
}

struct Parser {
    op: ParseFeatures,
    features: Vec<Feature>,
    /// For the keys of the first call. They are operands, but all but always constant.
    index: OnceLock<Result<Index>>,
}

type Tensors = SmallVec<[Tensor; 3]>;

/// One call's operands.
struct Batch<'a> {
    parser: &'a Parser,
    index: &'a Index,
    serialized: &'a Tensor,
    names: &'a Tensor,
    defaults: &'a [&'a Tensor],
}

impl Parser {
    fn parse(&self, frame: &Frame) -> Result<Vec<Result<Tensors>>> {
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
            Ok(index) if index.keys.iter().eq(keys) => index,
            _ => &new_index()?,
        };
        let defaults = &frame.inputs(DEFAULTS..frame.input_count());
        let batch = Batch { parser: self, index, serialized, names, defaults };

        let (count, width) = (self.features.len(), self.features.len().max(1));
        let mut table = frame.allocate(DType::U32, &[serialized.len(), width, 2])?;
        let places = table.values_mut::<u32>()?.as_chunks_mut().0;
        let nanos = column::nanos(serialized, 15 * width, 0)?;
        let first_malformed = Mutex::new(usize::MAX);
        frame.threads.for_each_chunk(places, width, nanos, |first, places| {
            let mut rows = places.chunks_exact_mut(width).zip(first / width..);
            if let Some(example) = rows.find_map(|(row, at)| batch.locate(at, row).is_none().then_some(at)) {
                let mut first = first_malformed.lock().unwrap_or_else(PoisonError::into_inner);
                *first = example.min(*first);
            }
        });
        let malformed = first_malformed.into_inner().unwrap_or_else(PoisonError::into_inner);
        if malformed < serialized.len() {
            let bytes = quoted(serialized.indexed_strings()?.get(malformed));
            bail!("{} cannot be parsed: {bytes}", batch.describe(malformed));
        }

        let mut results = Vec::from_iter((0..count).map(|_| Ok(Tensors::new())));
        frame.threads.for_each_chunk(&mut results, 1, nanos, |first, results| {
            let mut column = Column::default();
            for (result, number) in results.iter_mut().zip(first..) {
                let in_feature =
                    |error: Error| error.at(format_args!("feature {}", quoted(index.key(number))));
                *result = batch.decode(number, places, &mut column).map_err(in_feature);
            }
        });
        frame.release(table);
        Ok(results)
    }
}

impl<'a> Batch<'a> {
    fn describe(&self, example: usize) -> String {
        let name = self.names.strings().into_iter().flatten().nth(example);
        format!("example {example}{}", name.map_or(String::new(), |name| format!(" ({})", quoted(name))))
    }

    /// Notes where each feature lies in an example. Of several with one key, the last counts.
    fn locate(&self, example: usize, places: &mut [Place]) -> Option<()> {
        let (Parser { op, features, .. }, example) =
            (self.parser, self.serialized.indexed_strings().ok()?.get(example));
        places.fill([0, 0]);
        wire::features(example, 1 + u64::from(op.lists), |key, value| {
            let Some(&number) = self.index.numbers.get(key) else { return };
            let is_dense = || matches!(features[number as usize].layout, Layout::Dense { .. });
            // In a plain example, a dense feature of no type counts as absent.
            if !value.is_empty() || op.sequence || !is_dense() {
                let start = value.as_ptr().addr() - example.as_ptr().addr();
                places[number as usize] = [start as u32, (start + value.len()) as u32];
            }
        })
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

    /// Reads a feature of all examples into `column`.
    fn gather(&self, number: usize, places: &[Place], column: &mut Column<'a>) -> Result<()> {
        let Parser { op, features, .. } = self.parser;
        let (Feature { dtype, layout, .. }, examples) =
            (&features[number], self.serialized.indexed_strings()?);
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
        column.clear();
        let mut read = |example, [start, end]: Place| {
            ensure!(start != 0 || is_optional, "it is required, but absent");
            let mut message = &examples.get(example)[start as usize..end as usize];
            if !op.lists {
                let count = column.add(*dtype, message)?;
                return if start == 0 { Ok(()) } else { check(count) };
            }
            while !message.is_empty() {
                let Some(feature) = wire::field(&mut message, wire::FIRST) else {
                    bail!("its list is malformed")
                };
                check(column.add(*dtype, feature)?)?;
            }
            column.list_splits.push(column.splits.len() - 1);
            Ok(())
        };
        for (example, row) in places.chunks_exact(features.len()).enumerate() {
            read(example, row[number]).map_err(|error| error.at(self.describe(example)))?;
        }
        Ok(())
    }

    fn decode(&self, number: usize, places: &[Place], column: &mut Column<'a>) -> Result<Tensors> {
        self.gather(number, places, column)?;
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
