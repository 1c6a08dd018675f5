//! The primitive under every op that parses a `tf.Example` or a `tf.SequenceExample`.

use ir::Attributes;
use runtime::Kernel;
use smallvec::SmallVec;
use tensor::{DType, PartialShape, Result, Shape, bail, element_count, ensure};

use super::parser::Parser;
use crate::families::strings::column::sparse_shapes;
use crate::{Bind, Contents, Declaration, Dim, Dims, Extent, Fact, Primitive};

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
pub enum Layout {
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

pub struct Feature {
    pub dtype: DType,
    pub layout: Layout,
    /// The positions of its results among all.
    pub results: SmallVec<[usize; 3]>,
}

impl ParseFeatures {
    /// The index of the first operand after the keys.
    pub const DEFAULTS: usize = 5;

    /// In the order of their keys: sparse, dense, ragged.
    pub fn features(&self) -> Result<Vec<Feature>> {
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
        let defaults = operands.get(Self::DEFAULTS..).unwrap_or_default();
        ensure!(
            operands.len() >= Self::DEFAULTS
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
        let parser = Parser::new(self)?;
        Ok(Kernel::new(move |frame| {
            for (feature, tensors) in parser.features.iter().zip(parser.parse(frame)?) {
                feature.results.iter().zip(tensors?).for_each(|(&at, tensor)| frame.set(at, tensor));
            }
            Ok(())
        }))
    }
}
