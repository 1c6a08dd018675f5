//! Feature crosses: for each row, every way to take one value from each column.

use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{Bool, DType, Result, StringsBuilder, Tensor, bail, ensure, error};

use super::fingerprint::{combine, fingerprint, keyed};
use crate::families::rows::{dim, stated};
use crate::families::strings::column::{
    self, append, offsets_tensor, row_splits, scalar_string, sparse_matrix,
};
use crate::framework::operand::{integer, require_rank};
use crate::{Bind, Contents, Dim, Fact, Primitive};

const SEPARATOR: &[u8] = b"_X_";

/// Rows of strings or of `int64` values.
struct Column<'a> {
    values: &'a Tensor,
    splits: Vec<usize>,
    is_sparse: bool,
}

/// Room for the splits of a number of rows that no data backs.
fn reserve_splits(rows: usize) -> Result<Vec<usize>> {
    let mut splits = Vec::new();
    let refusal = || error!(ResourceExhausted, "a batch of {rows} rows is too large");
    splits
        .try_reserve_exact(Some(rows).filter(|&rows| rows < 1 << 31).ok_or_else(refusal)? + 1)
        .map_err(|_| refusal())?;
    splits.push(0);
    Ok(splits)
}

impl<'a> Column<'a> {
    fn dense(values: &'a Tensor) -> Result<Self> {
        let &[rows, width] = values.shape() else {
            bail!("a dense input must be a matrix, got shape {:?}", values.shape())
        };
        let mut splits = reserve_splits(rows)?;
        splits.extend((1..=rows).map(|row| row * width));
        Ok(Self { values, splits, is_sparse: false })
    }

    fn ragged(values: &'a Tensor, splits: &Tensor) -> Result<Self> {
        let splits = row_splits(require_rank(splits, 1, "row splits")?, values.len())?;
        Ok(Self { values: require_rank(values, 1, "ragged values")?, splits, is_sparse: false })
    }

    /// A row takes the next values for as long as `belongs` holds of their row index and its own.
    fn sparse([indices, values, shape]: [&'a Tensor; 3], belongs: fn(&i64, &i64) -> bool) -> Result<Self> {
        ensure!(
            values.rank() == 1 && indices.shape() == [values.len(), 2] && shape.shape() == [2],
            "a sparse input must be a matrix, got indices {:?}, values {:?} and shape {:?}",
            indices.shape(),
            values.shape(),
            shape.shape()
        );
        let (rows, indices) = (shape.values::<i64>()?[0], indices.values::<i64>()?.as_chunks::<2>().0);
        ensure!(rows >= 0, "a sparse input cannot have {rows} rows");
        let (mut splits, mut end) = (reserve_splits(rows as usize)?, 0);
        splits.extend((0..rows).map(|row| {
            end += indices[end..].iter().take_while(|index| belongs(&index[0], &row)).count();
            end
        }));
        Ok(Self { values, splits, is_sparse: true })
    }

    /// The hash of each string. Numbers stand for themselves.
    fn hashes(&self, hash: impl Fn(&[u8]) -> u64) -> Result<Vec<u64>> {
        Ok(match self.values.dtype() {
            DType::String => self.values.strings()?.map(hash).collect(),
            _ => self.values.values::<i64>()?.iter().map(|&value| value as u64).collect(),
        })
    }
}

struct Cross<'a> {
    columns: Vec<Column<'a>>,
    /// Of the result's rows.
    splits: Vec<usize>,
}

impl<'a> Cross<'a> {
    fn new(columns: Vec<Column<'a>>) -> Result<Self> {
        let rows = columns.first().map_or(0, |column| column.splits.len() - 1);
        for Column { splits, .. } in &columns {
            ensure!(splits.len() - 1 == rows, "inputs have {rows} and {} rows", splits.len() - 1);
        }
        let (mut splits, mut end) = (reserve_splits(rows)?, 0_usize);
        splits.extend((0..rows).map(|row| {
            let sizes = columns.iter().map(|column| column.splits[row + 1] - column.splits[row]);
            end = end.saturating_add(sizes.fold(1, usize::saturating_mul));
            end
        }));
        ensure!(end < 1 << 31, ResourceExhausted, "the cross has over 2^31 values");
        Ok(Self { columns, splits })
    }

    /// The sparse columns and then the dense ones, as the first operands.
    fn of_operands(frame: &'a Frame, sparse: usize, dense: usize) -> Result<Self> {
        let parts = |at| [0, 1, 2].map(|list| frame.input(list * sparse + at));
        let dense = (0..dense).map(|at| Column::dense(frame.input(3 * sparse + at)));
        Self::new(
            (0..sparse).map(|at| Column::sparse(parts(at), i64::eq)).chain(dense).collect::<Result<_>>()?,
        )
    }

    fn count(&self) -> usize {
        self.splits[self.splits.len() - 1]
    }

    /// Calls `visit` with each result's position and the positions of its values in their columns.
    fn for_each(&self, mut visit: impl FnMut(usize, &[usize]) -> Result<()>) -> Result<()> {
        let mut picks = SmallVec::<[usize; 8]>::from_elem(0, self.columns.len());
        for (row, results) in self.splits.windows(2).enumerate() {
            picks.iter_mut().zip(&self.columns).for_each(|(pick, column)| *pick = column.splits[row]);
            for position in results[0]..results[1] {
                visit(position, &picks)?;
                for (pick, column) in picks.iter_mut().zip(&self.columns).rev() {
                    *pick += 1;
                    if *pick < column.splits[row + 1] {
                        break;
                    }
                    *pick = column.splits[row];
                }
            }
        }
        Ok(())
    }

    fn joined(&self, separator: &[u8]) -> Result<Tensor> {
        let mut out = StringsBuilder::default();
        self.for_each(|_, picks| {
            for (at, (Column { values, .. }, &pick)) in self.columns.iter().zip(picks).enumerate() {
                append(&mut out.text, if at > 0 { separator } else { b"" })?;
                match values.dtype() {
                    DType::String => append(&mut out.text, values.indexed_strings()?.get(pick))?,
                    _ => out.text.extend(itoa::Buffer::new().format(values.values::<i64>()?[pick]).bytes()),
                }
            }
            out.end_string();
            out.check_size()
        })?;
        out.finish(&[self.count()])
    }

    /// Folds the hashes of the values into `key`, or else into the first of them.
    fn hashed(
        &self,
        key: Option<i64>,
        buckets: i64,
        hashes: impl Fn(&Column) -> Result<Vec<u64>>,
    ) -> Result<Tensor> {
        let hashes = self.columns.iter().map(hashes).collect::<Result<Vec<_>>>()?;
        let buckets = if buckets > 0 { buckets } else { i64::MAX } as u64;
        let mut out = Tensor::zeros(DType::I64, &[self.count()])?;
        let values = out.values_mut::<i64>()?;
        self.for_each(|position, picks| {
            let mut parts = hashes.iter().zip(picks).map(|(hashes, &pick)| hashes[pick]);
            let first = key.map(|key| key as u64).or_else(|| parts.next()).unwrap_or_default();
            values[position] = (parts.fold(first, combine) % buckets) as i64;
            Ok(())
        })?;
        Ok(out)
    }

    /// What the ops that have a `hash_key` give.
    fn values(&self, dtype: DType, key: i64, buckets: i64) -> Result<Tensor> {
        match dtype {
            DType::String => self.joined(SEPARATOR),
            DType::I64 => self.hashed(Some(key), buckets, |column| column.hashes(fingerprint)),
            _ => bail!("a cross cannot be of type {dtype}"),
        }
    }

    fn into_sparse(self, values: Tensor) -> Result<[Tensor; 3]> {
        let [indices, shape] = sparse_matrix(&self.splits)?;
        Ok([indices, values, shape])
    }
}

fn infer_sparse(results: &mut [Fact]) -> Option<()> {
    column::sparse_shapes(results.get_disjoint_mut([0, 1, 2]).ok()?, 2)
}

fn check_lists(sparse: usize, types: &[DType]) -> Result<()> {
    ensure!(sparse == types.len(), "there are {sparse} sparse inputs, but values for {}", types.len());
    Ok(())
}

op! {
    primitive tf.SparseCross(
        indices: [int64; N], values: [sparse_types], shapes: [int64; N], dense_inputs: [dense_types],
    ) -> (output_indices: int64, output_values: out_type, output_shape: int64);
    attrs {
        N: usize,
        num_buckets: i64,
        hash_key: i64,
        sparse_types: Vec<DType>,
        dense_types: Vec<DType>,
        out_type: DType,
        internal_type: DType,
    }
    hints { hashed_output }
}

impl Primitive for SparseCross {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_sparse(results);
        let rows = if self.N > 0 { stated(operands.get(2 * self.N)?) } else { dim(operands.first()?, 0) };
        results[2].contents = Contents::Symbolic([rows, Dim::UNKNOWN][..].into());
        Some(())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        check_lists(self.N, &self.sparse_types)?;
        let has_numbers = self.sparse_types.contains(&DType::I64) || self.dense_types.contains(&DType::I64);
        ensure!(!has_numbers || self.internal_type != DType::String, "int64 inputs need internal_type int64");
        Ok(Kernel::new(move |frame| {
            let cross = Cross::of_operands(frame, self.N, self.dense_types.len())?;
            let values = cross.values(self.out_type, self.hash_key, self.num_buckets)?;
            let results = cross.into_sparse(values)?;
            frame.finish_all(results)
        }))
    }
}

op! {
    primitive tf.SparseCrossV2(
        indices: [int64; N], values: [sparse_types], shapes: [int64; N], dense_inputs: [dense_types],
        sep: string,
    ) -> (output_indices: int64, output_values: string, output_shape: int64);
    attrs { N: usize, sparse_types: Vec<DType>, dense_types: Vec<DType> }
}

impl Primitive for SparseCrossV2 {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_sparse(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        check_lists(self.N, &self.sparse_types)?;
        Ok(Kernel::new(move |frame| {
            let cross = Cross::of_operands(frame, self.N, self.dense_types.len())?;
            let values = cross.joined(scalar_string(frame.input(frame.input_count() - 1), "sep")?)?;
            let results = cross.into_sparse(values)?;
            frame.finish_all(results)
        }))
    }
}

op! {
    primitive tf.SparseCrossHashed(
        indices: [int64; N], values: [sparse_types], shapes: [int64; N], dense_inputs: [dense_types],
        num_buckets: int64, strong_hash: bool, salt: int64,
    ) -> (output_indices: int64, output_values: int64, output_shape: int64);
    attrs { N: usize, sparse_types: Vec<DType>, dense_types: Vec<DType> }
}

impl Primitive for SparseCrossHashed {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_sparse(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        check_lists(self.N, &self.sparse_types)?;
        Ok(Kernel::new(move |frame| {
            let cross = Cross::of_operands(frame, self.N, self.dense_types.len())?;
            let [buckets, strong, salt] = [3, 2, 1].map(|back| frame.input(frame.input_count() - back));
            let &[strong] = strong.values::<Bool>()? else {
                bail!("strong_hash must be one value, got {strong:?}")
            };
            let &[first, second] = salt.values()? else { bail!("salt must be two numbers, got {salt:?}") };
            let hash =
                |bytes: &[u8]| if strong.get() { keyed([first, second], bytes) } else { fingerprint(bytes) };
            let values = cross.hashed(None, integer(buckets)?, |column| {
                let mut hashes = column.hashes(hash)?;
                // TensorFlow hashes only the low four bytes of a number, and a dense one only if it must.
                if column.values.dtype() == DType::I64 && (column.is_sparse || strong.get()) {
                    hashes.iter_mut().for_each(|number| *number = hash(&number.to_le_bytes()[..4]));
                }
                Ok(hashes)
            })?;
            let results = cross.into_sparse(values)?;
            frame.finish_all(results)
        }))
    }
}

op! {
    primitive tf.RaggedCross(
        ragged_values: [ragged_values_types], ragged_row_splits: [ragged_splits_types],
        sparse_indices: [int64; Nsparse], sparse_values: [sparse_values_types],
        sparse_shape: [int64; Nsparse], dense_inputs: [dense_types],
    ) -> (output_values: out_values_type, output_row_splits: out_row_splits_type);
    attrs {
        Nsparse: usize,
        /// For each column, `R`, `S` or `D`: the list that it is next in.
        input_order: String,
        num_buckets: i64,
        hash_key: i64,
        ragged_values_types: Vec<DType>,
        ragged_splits_types: Vec<DType>,
        sparse_values_types: Vec<DType>,
        dense_types: Vec<DType>,
        out_values_type: DType,
        out_row_splits_type: DType,
    }
    hints { hashed_output }
}

impl Primitive for RaggedCross {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_rank(1))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        check_lists(self.Nsparse, &self.sparse_values_types)?;
        let (ragged, sparse, dense) = (self.ragged_values_types.len(), self.Nsparse, self.dense_types.len());
        ensure!(ragged == self.ragged_splits_types.len(), "each ragged input needs values and row splits");
        let counts = ['R', 'S', 'D'].map(|kind| self.input_order.matches(kind).count());
        ensure!(
            counts == [ragged, sparse, dense] && self.input_order.len() == ragged + sparse + dense,
            "input_order {:?} does not fit {ragged} ragged, {sparse} sparse and {dense} dense inputs",
            self.input_order
        );
        Ok(Kernel::new(move |frame| {
            let mut next = [0, 2 * ragged, 2 * ragged + 3 * sparse];
            let columns = self.input_order.chars().map(|kind| {
                let next = &mut next["RSD".find(kind).unwrap_or_default()];
                let at = std::mem::replace(next, *next + 1);
                match kind {
                    'R' => Column::ragged(frame.input(at), frame.input(at + ragged)),
                    'S' => Column::sparse([0, 1, 2].map(|list| frame.input(at + list * sparse)), i64::le),
                    _ => Column::dense(frame.input(at)),
                }
            });
            let cross = Cross::new(columns.collect::<Result<_>>()?)?;
            let values = cross.values(self.out_values_type, self.hash_key, self.num_buckets)?;
            let splits = offsets_tensor(self.out_row_splits_type, &cross.splits)?;
            frame.finish_all([values, splits])
        }))
    }
}
