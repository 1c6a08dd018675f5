//! Small questions about how a value is made. Each gives `None` where it is made otherwise.

use std::ops::Range;

use ir::{Op, Origin, Value};
use kernels::tile::Operation;
use ops::families::elementwise::Elementwise;
use ops::families::gather::GatherV2;
use ops::families::hashing::SparseCross;
use ops::families::join::Pack;
use ops::families::parsing::{Layout, ParseFeatures};
use ops::families::permute::Transpose;
use ops::families::repeat::{Fill, Tile};
use ops::families::rows::{dim, stated};
use ops::families::search::Where;
use ops::families::shape::{ExpandDims, Reshape, Squeeze};
use ops::families::slice::{Slice, Split, StridedSlice, Unpack};
use ops::families::strings::{StringSplit, StringSplitV2};
use ops::{Builder, Declaration, Dim, Extent};
use tensor::{DType, resolve_axis};

#[derive(Clone, Copy)]
pub struct Graph<'b, 'm>(pub &'b Builder<'m>);

impl<'b, 'm> std::ops::Deref for Graph<'b, 'm> {
    type Target = Builder<'m>;

    fn deref(&self) -> &Builder<'m> {
        self.0
    }
}

impl Graph<'_, '_> {
    /// The op that makes `x`, and which of its results `x` is.
    pub fn origin(self, x: Value) -> Option<(Op, usize)> {
        if let Origin::Result(op, index) = self.module()[x].origin { Some((op, index)) } else { None }
    }

    /// The operands of the `T` that makes `x`.
    pub fn made_by<T: Declaration, const N: usize>(self, x: Value) -> Option<[Value; N]> {
        let data = &self.module()[self.origin(x)?.0];
        data.operands[..].try_into().ok().filter(|_| data.name == T::NAME)
    }

    pub fn applied<const N: usize>(self, operation: Operation, x: Value) -> Option<[Value; N]> {
        let (op, operands) = self.producer::<Elementwise>(x)?;
        operands[..].try_into().ok().filter(|_| op.operation == operation)
    }

    /// The value of a constant integer scalar.
    pub fn integer(self, x: Value) -> Option<i64> {
        self.fact(x).integer().filter(|_| self.fact(x).rank() == Some(0))
    }

    pub fn is_float(self, x: Value, number: f32) -> bool {
        self.fact(x).constant() == Some(&tensor::Tensor::scalar(number))
    }

    /// The scalar with which `x` is filled, if it has the shape of `like`, or else `x` itself.
    pub fn filler(self, x: Value, like: Value) -> Value {
        self.made_by::<Fill, 2>(x).filter(|_| self.have_one_shape(x, like)).map_or(x, |[_, value]| value)
    }

    pub fn rows(self, x: Value) -> Dim {
        dim(self.fact(x), 0)
    }

    /// The number of elements in each row.
    pub fn width(self, x: Value) -> Option<usize> {
        Dim::product(self.fact(x).dims()?.get(1..)?).known()
    }

    pub fn have_one_shape(self, x: Value, y: Value) -> bool {
        self.fact(x).shape.is_some() && self.fact(x).shape == self.fact(y).shape
    }

    /// What `x` is a reshaping of. That may fail.
    pub fn reshaped(self, x: Value) -> Option<Value> {
        let data = &self.module()[self.origin(x)?.0];
        [Reshape::NAME, ExpandDims::NAME, Squeeze::NAME].contains(&&*data.name).then(|| data.operands[0])
    }

    /// `x` before any reshapings that leave each row as it is.
    pub fn with_same_rows(self, mut x: Value) -> Value {
        let is_same =
            |x, y| self.rows(x) == self.rows(y) && self.width(x).is_some() && self.width(x) == self.width(y);
        while let Some(source) = self.reshaped(x).filter(|&source| is_same(x, source)) {
            x = source;
        }
        x
    }

    /// What the vector `x` has all elements of.
    pub fn flattened(self, x: Value) -> Option<Value> {
        let source = self.reshaped(x)?;
        let count = Dim::product(self.fact(source).dims()?);
        (self.fact(x).dims()? == [count]).then_some(source)
    }

    /// `x` before any casts between `int32` and `int64`, for values that fit both.
    pub fn uncast(self, mut x: Value) -> Value {
        let is_index = |&[source]: &[Value; 1]| matches!(self.dtype(source), DType::I32 | DType::I64);
        while let Some([source]) =
            self.applied(Operation::Cast(self.dtype(x)), x).filter(is_index).filter(|_| is_index(&[x]))
        {
            x = source;
        }
        x
    }

    /// The source, the indices and the axis of a gather without batch axes.
    pub fn gathered(self, x: Value) -> Option<(Value, Value, usize)> {
        let (gather, operands) = self.producer::<GatherV2>(x)?;
        let axis = resolve_axis(self.integer(operands[2])?, self.fact(operands[0]).rank()?).ok()?;
        (gather.batch_dims == 0).then_some((operands[0], operands[1], axis))
    }

    /// The table, the ids and the width of a lookup in a `float32` matrix.
    pub fn looked_up(self, x: Value) -> Option<(Value, Value, usize)> {
        let (table, ids, 0) = self.gathered(x)? else { return None };
        matches!(self.dtype(ids), DType::I32 | DType::I64).then_some((table, ids, self.table_width(table)?))
    }

    pub fn table_width(self, table: Value) -> Option<usize> {
        self.width(table).filter(|&width| {
            width > 0 && self.dtype(table) == DType::F32 && self.fact(table).rank() == Some(2)
        })
    }

    /// The matrix of which `x` has all rows and some adjacent columns, and those.
    pub fn sliced(self, x: Value) -> Option<(Value, Range<usize>)> {
        let (op, index) = self.origin(x)?;
        let operands = &self.module()[op].operands;
        let matrix = *operands.get(usize::from(self.module()[op].name == Split::NAME))?;
        let width = self.width(matrix).filter(|_| self.fact(matrix).rank() == Some(2))?;
        let vector = |at: usize| {
            self.fact(operands[at]).integers().filter(|_| self.fact(operands[at]).rank() == Some(1))
        };
        let is_last = |axis| matches!(axis, 1 | -1);
        let columns = if let Some((slice, _)) = self.read::<StridedSlice>(op) {
            slice.columns(width, [&vector(1)?, &vector(2)?, &vector(3)?])?
        } else if self.read::<Slice>(op).is_some() {
            let (&[0, first @ (0..)], &[rows, len]) =
                (&vector(1)?[..], &self.fact(operands[2]).elements()?[..])
            else {
                return None;
            };
            let has_all = rows.value() == Some(-1) || rows == self.rows(matrix);
            let len = len.value().filter(|&len| has_all && len >= 0)?;
            first as usize..first as usize + len as usize
        } else if let Some((Split { num_split }, _)) = self.read(op) {
            let len = (is_last(self.integer(operands[0])?) && width.is_multiple_of(num_split))
                .then(|| width / num_split)?;
            index * len..(index + 1) * len
        } else {
            let (Unpack { num, axis }, _) = self.read(op)?;
            (is_last(axis) && num == width).then_some(index..index + 1)?
        };
        (columns.end <= width).then_some((matrix, columns))
    }

    /// The matrix whose first column is the vector `x`.
    pub fn first_column_of(self, x: Value) -> Option<Value> {
        self.sliced(x)
            .filter(|(_, columns)| *columns == (0..1) && self.fact(x).rank() == Some(1))
            .map(|pair| pair.0)
    }

    /// The values and the shape that were made along with the `indices` of a sparse matrix.
    fn companions(self, indices: Value) -> Option<[Value; 2]> {
        let (op, index) = self.origin(indices).filter(|_| self.width(indices) == Some(2))?;
        let data = &self.module()[op];
        let count = match &*data.name {
            ParseFeatures::NAME => data.attributes.get("sparse_types")?.as_array()?.len(),
            SparseCross::NAME | StringSplit::NAME | StringSplitV2::NAME => 1,
            _ => 0,
        };
        (index < count).then(|| [1, 2].map(|list| data.results[list * count + index]))
    }

    /// Whether `values` is certain to be a vector with an element for each of `indices`.
    pub fn is_one_for_each(self, values: Value, indices: Value) -> bool {
        let own = self.companions(indices).map(|[own, _]| own).or_else(|| self.ragged_values(indices));
        let entries = match (own, self.grid(indices)) {
            (Some(own), _) => self.rows(own),
            (_, Some((rows, width))) => rows.times(Dim::of(width)),
            _ => self.rows(indices),
        };
        self.fact(values).dims() == Some(&[entries])
    }

    /// Whether the `indices` of a sparse matrix are certain to be in order and within `shape`.
    pub fn is_valid(self, indices: Value, shape: Value) -> bool {
        let fits_mask = |[mask]: [Value; 1]| {
            self.fact(mask).rank() == Some(2) && self.fact(mask).shape == self.fact(shape).elements()
        };
        self.companions(indices).is_some_and(|[_, own]| own == shape)
            || self.made_by::<Where, 1>(indices).is_some_and(fits_mask)
    }

    /// Whether `indices` are certain to be sorted by row, and within the first size of `shape`.
    pub fn is_sorted(self, indices: Value, shape: Value) -> bool {
        let rows = (self.companions(indices).map(|[_, shape]| stated(self.fact(shape))))
            .or_else(|| self.made_by::<Where, 1>(indices).map(|[mask]| self.rows(mask)))
            .or_else(|| self.grid(indices).map(|(rows, _)| rows))
            .or_else(|| self.row_ids(indices));
        self.is_valid(indices, shape) || rows == Some(stated(self.fact(shape)))
    }

    /// The sizes of the matrix of which `indices` lists every entry in order.
    pub fn grid(self, indices: Value) -> Option<(Dim, usize)> {
        if let Some(pairs) = self.fact(indices).integers().filter(|_| self.width(indices) == Some(2)) {
            let width = usize::try_from(*pairs.last()?).ok()? + 1;
            let is_full = pairs
                .chunks(2)
                .enumerate()
                .all(|(at, pair)| pair == [(at / width) as i64, (at % width) as i64]);
            return is_full.then(|| (Dim::of(pairs.len() / 2 / width), width));
        }
        let [stacked, order] = self.made_by::<Transpose, 2>(self.uncast(indices))?;
        let (Pack { axis: 0 }, coordinates) = self.producer(stacked)? else { return None };
        let &[rows, columns] = &coordinates[..] else { return None };
        let (count, width) = self.positions(columns)?;
        // A single column needs no tiling.
        let tiled = self.flattened(rows).unwrap_or(rows);
        let numbers = self.made_by::<Tile, 2>(tiled).map_or(tiled, |[numbers, _]| numbers);
        let is_full = self.fact(order).integers()?[..] == [1, 0]
            && self.counts_up(numbers)? == count
            && (self.rows(tiled), self.width(tiled)?, self.fact(rows).rank()?) == (count, width, 1)
            && self.fact(numbers).rank() == self.fact(tiled).rank();
        is_full.then_some((count, width))
    }

    /// How often the vector `x` counts from zero, and how far.
    pub fn positions(self, x: Value) -> Option<(Dim, usize)> {
        let [row, times] = self.made_by::<Tile, 2>(x)?;
        let width = self.counts_up(row).filter(|_| self.fact(row).rank() == Some(1))?.known()?;
        Some((stated(self.fact(times)), width))
    }
}

/// The layout and the results of each feature of a parse op, if it reads a batch of plain examples with fixed keys.
pub fn parsed_features(g: Graph, op: Op) -> Option<Vec<(Layout, Vec<Value>)>> {
    let (parse, operands) = g.read::<ParseFeatures>(op)?;
    let has_fixed_keys =
        operands[2..ParseFeatures::DEFAULTS].iter().all(|&keys| g.fact(keys).constant().is_some());
    (!parse.lists && has_fixed_keys && g.fact(operands[0]).rank() == Some(1)).then_some(())?;
    let results = |at: &[usize]| at.iter().map(|&at| g.module()[op].results[at]).collect();
    Some(
        parse
            .features()
            .ok()?
            .into_iter()
            .map(|feature| (feature.layout, results(&feature.results)))
            .collect(),
    )
}
