//! What the passes over features make: embedding bags, and programs that run many features as one op.

mod program;
mod run;
mod steps;

use ir::{Attribute, Attributes};
use kernels::bags::Divisor;
pub use program::{Blank, Filling, Output, Overflow, Piece, Program, Reference, Step};
use runtime::Kernel;
use tensor::{DType, Result, Shape, bail, ensure};

use self::program::Rows;
use super::rows::{Indices, collect, dim, kernel, move_rows, split_rows, stated, take_rows};
use crate::framework::operand::require_rank;
use crate::{AttributeValue, Bind, Declaration, Dim, Extent, Fact, Primitive, Work};

op! {
    /// Parses, hashes, looks up and pools any number of features, into the parts of its results' rows.
    primitive ff.Features(operands: [Types]) -> (results: [Tresults]);
    attrs { program: Program }
    effects: Read;
}

impl Primitive for Features {
    fn result_types(attributes: &Attributes, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::F32; Self::read(attributes)?.program.outputs.len()])
    }

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let rows = self.program.rows().into_iter().try_fold(Dim::UNKNOWN, |rows, source| {
            rows.merge(match source {
                Rows::FirstAxis(at) => dim(operands.get(at)?, 0),
                Rows::FirstElement(at) => stated(operands.get(at)?),
            })
        });
        results.iter_mut().zip(&self.program.outputs).try_for_each(|(result, output)| {
            let sizes = output.shape.iter().copied().map(Dim::of);
            result.set_shape([rows.unwrap_or(Dim::UNKNOWN)].into_iter().chain(sizes))
        })
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let mut sliced = vec![false; operands.len()];
        for source in self.program.rows() {
            let Rows::FirstAxis(at) = source else { return None };
            *sliced.get_mut(at)? = true;
        }
        let keeps_table = |piece: &Piece| !matches!(piece.filling, Filling::Bag { table, .. } if sliced.get(table) == Some(&true));
        (operands.iter().all(|operand| operand.dtype.is_plain()) && self.program.pieces().all(keeps_table))
            .then_some(sliced)
    }

    fn work(&self, _: &[Shape], results: &[Shape]) -> Option<Work> {
        Some(Work::Scalar(results.first()?.first()?.saturating_mul(self.program.nanos())))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        self.program.bind(cx.isa, cx.operand_types.len())
    }
}

impl AttributeValue for Divisor {
    fn read(attribute: &Attribute) -> Option<Self> {
        let all = [Self::One, Self::Count, Self::Weights, Self::Norm];
        all.into_iter().find(|divisor| divisor.write() == *attribute)
    }

    fn write(&self) -> Attribute {
        Attribute::string(format!("{self:?}"))
    }
}

op! {
    /// Pools the rows of `table` that each row of a sparse tensor names. Its entries must be sorted by row and
    /// within the first size of `shape`, which alone counts.
    primitive ff.Bag(table: float32, indices: int64, ids: Index, shape: Size, weights: [Tweights])
        -> (output: float32);
    attrs { width: usize, divisor: Divisor, drops_negative: bool }
}

impl Primitive for Bag {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([stated(operands[3]), Dim::of(self.width)])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (Self { width, divisor, drops_negative }, count) = (self, cx.operand_types.len());
        let sparse = |values| Step::Sparse { indices: 1, values, shape: 3 };
        let mut steps = Vec::from_iter([4, 2].into_iter().filter(|&values| values < count).map(sparse));
        steps.extend(
            drops_negative.then(|| Step::Without { column: steps.len() - 1, blank: Blank::Negative }),
        );
        let (column, weights) = (steps.len() - 1, (count > 4).then_some(0));
        let filling = Filling::Bag { column, weights, table: 0, divisor, node: "the table".into() };
        let output =
            Output { shape: vec![width], pieces: vec![Piece { offset: 0, width, adds: false, filling }] };
        Program { parse: None, steps, outputs: vec![output] }.bind(cx.isa, count)
    }
}

op! {
    /// Readies any sparse tensor for a [`Bag`]: drops some entries, checks the others, and sorts them by row.
    primitive ff.SortEntries(indices: Tindices, ids: Index, shape: Size, weights: [Tweights])
        -> (rows: int64, sorted_ids: Index, sorted_weights: [Tweights]);
    attrs { drops_negative: bool, drops_weightless: bool }
}

impl Primitive for SortEntries {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_rank(1))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (entries, index) = split_rows(frame.input(0), "indices")?;
            let (indices, ids) = (Indices::of(frame.input(0))?, Indices::vector(frame.input(1), "ids")?);
            let weights = (frame.input_count() > 3)
                .then(|| require_rank(frame.input(3), 1, "weights")?.values::<f32>());
            let (weights, rank) = (weights.transpose()?, usize::product(index));
            let (Some(&rows), 1..) = (Indices::of(frame.input(2))?.first(), rank) else {
                bail!("the ids cannot be a sparse scalar")
            };
            let lengths = [ids.len(), weights.map_or(ids.len(), <[f32]>::len)];
            let mismatch = || format!("{entries} indices do not go with {lengths:?} ids and weights");
            // The test that drops negative ids broadcasts against the weights, and is followed by a gather.
            let count = usize::broadcast(lengths[0], lengths[1]);
            let count = count.filter(|_| self.drops_negative || lengths == [entries; 2]);
            let Some(count) = count else { bail!("{}", mismatch()) };
            let mut kept = Vec::with_capacity(count);
            for at in (0..count).filter(|&at| !self.drops_negative || ids[at.min(ids.len() - 1)] >= 0) {
                ensure!(at < entries.min(lengths[0]).min(lengths[1]), "{}", mismatch());
                let (row, has_weight) = (indices[at * rank], weights.is_none_or(|weights| weights[at] > 0.0));
                if has_weight || !self.drops_weightless {
                    ensure!((0..rows).contains(&row), "entry {at} is in row {row}, not in [0, {rows})");
                    kept.push(at);
                }
            }
            kept.sort_by_key(|&at| indices[at * rank]);
            let rows = collect(frame, &[kept.len()], kept.iter().map(|&at| indices[at * rank]));
            let others =
                (1..frame.input_count()).step_by(2).map(|at| take_rows(frame, frame.input(at), &kept));
            [rows].into_iter().chain(others).collect::<Result<Vec<_>>>()
        })
    }
}

op! {
    /// A vector with each element as often as its count says, or not at all for a negative one.
    primitive ff.RepeatEach(values: T, counts: Index) -> (output: T);
}

impl Primitive for RepeatEach {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(1)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let (values, counts) = (frame.input(0), Indices::vector(frame.input(1), "counts")?);
            ensure!(values.len() == counts.len(), "{} values need as many counts", values.len());
            let counts = counts.iter().map(|&count| count.max(0) as usize);
            let mut out = frame.allocate_like(values, &[counts.clone().fold(0, usize::saturating_add)])?;
            let sources = counts.enumerate().flat_map(|(at, count)| std::iter::repeat_n(at, count));
            move_rows(out.bytes_mut(), values.bytes(), values.dtype().size(), sources.enumerate());
            Ok([out])
        })
    }
}

family!(Features, Bag, SortEntries, RepeatEach);
