//! Questions about the row of each value of a ragged tensor, which TensorFlow works out with `tf.repeat`.

use ir::Value;
use kernels::reduce::Reduction;
use kernels::tile::Operation::{Less, Maximum, Sub};
use ops::families::features::RepeatEach;
use ops::families::join::Pack;
use ops::families::parsing::ParseFeatures;
use ops::families::reduction::Reduce;
use ops::families::repeat::{BroadcastTo, Range, Tile};
use ops::families::rows::stated;
use ops::families::search::Where;
use ops::families::shape::Sizes;
use ops::families::slice::StridedSlice;
use ops::{Declaration, Dim, Extent};

use super::patterns::Graph;

impl Graph<'_, '_> {
    /// The limit of a range from zero in steps of one.
    pub fn counted_to(self, x: Value) -> Option<Value> {
        let [start, limit, step] = self.made_by::<Range, 3>(x)?;
        ((self.integer(start)?, self.integer(step)?) == (0, 1)).then_some(limit)
    }

    /// The length of `x`, if its elements count up from zero.
    pub fn counts_up(self, x: Value) -> Option<Dim> {
        match self.fact(x).integers() {
            Some(all) => all.iter().copied().eq(0..all.len() as i64).then(|| Dim::of(all.len())),
            None => self.counted_to(self.with_same_rows(x)).map(|_| self.rows(x)),
        }
    }

    /// The values and the counts of a `tf.repeat` of a vector, which tiles each value and masks the tiles.
    pub fn repeated(self, x: Value) -> Option<[Value; 2]> {
        let (tiles, kept, 0) = self.gathered(x)? else { return None };
        let [column, times] = self.made_by::<Tile, 2>(self.flattened(tiles)?)?;
        let [mask] = self.made_by::<Where, 1>(self.flattened(kept)?)?;
        let ([positions, limits], [one, most]) =
            (self.applied(Less, self.flattened(mask)?)?, self.made_by::<Pack, 2>(times)?);
        let ([zero, largest], counts) = (self.applied(Maximum, most)?, self.with_same_rows(limits));
        let (Reduce { reduction: Reduction::Max, .. }, reduced) = self.producer(largest)? else {
            return None;
        };
        let is_repeat = (self.integer(zero)?, self.integer(one)?, reduced[0]) == (0, 1, counts)
            && self.counted_to(positions)? == most
            && [self.fact(counts), self.fact(most)].map(ops::Fact::rank) == [Some(1), Some(0)]
            && [column, limits]
                .iter()
                .all(|&x| self.fact(x).dims() == Some(&[self.rows(counts), Dim::of(1)]));
        is_repeat.then_some([column, counts])
    }

    /// The examples and the values that go with the row splits of a ragged feature.
    fn parsed_with(self, splits: Value) -> Option<[Value; 2]> {
        let (op, index) = self.origin(splits)?;
        let data = Some(&self.module()[op]).filter(|data| data.name == ParseFeatures::NAME)?;
        let count = data.attributes.get("ragged_types")?.as_array()?.len();
        let is_plain = data.attributes.get("lists")? == &ir::Attribute::Bool(false)
            && self.fact(data.operands[0]).rank()? == 1;
        (is_plain && index + count >= data.results.len())
            .then(|| [data.operands[0], data.results[index - count]])
    }

    /// The examples whose number is `x`, where that is worked out from a ragged feature's splits.
    pub fn counted_examples(self, x: Value) -> Option<Value> {
        let [size, _] = self
            .applied(Sub, x)
            .filter(|&[size, one]| self.integer(one) == Some(1) && self.fact(size).rank() == Some(0))?;
        let [splits] = self.made_by::<Sizes, 1>(size)?;
        self.parsed_with(splits)
            .filter(|_| stated(self.fact(size)) == self.rows(splits))
            .map(|[examples, _]| examples)
    }

    /// The number of rows, if `x` is certain to be row numbers in order.
    pub fn row_ids(self, x: Value) -> Option<Dim> {
        self.counts_up(self.made_by::<RepeatEach, 2>(self.uncast(x))?[0])
    }

    /// The values of the ragged feature whose row numbers are `x`.
    pub fn ragged_values(self, x: Value) -> Option<Value> {
        let [_, counts] = self.made_by::<RepeatEach, 2>(self.uncast(x))?;
        let counts = self.made_by::<BroadcastTo, 2>(counts).map_or(counts, |[counts, _]| counts);
        let [ends, starts] = self.applied(Sub, self.uncast(counts))?;
        let cut = |x| {
            let (slice, operands) = self.producer::<StridedSlice>(x)?;
            let [begin, end, step] = [1, 2, 3].map(|at| self.fact(operands[at]).integer());
            let bound = |mask, bound: Option<i64>| if mask == 0 { bound } else { Some(0) };
            let is_plain = slice.ellipsis_mask | slice.new_axis_mask | slice.shrink_axis_mask == 0
                && (slice.begin_mask, slice.end_mask) == if begin == Some(1) { (0, 1) } else { (1, 0) };
            (is_plain && step? == 1).then_some((
                operands[0],
                bound(slice.begin_mask, begin)?,
                bound(slice.end_mask, end)?,
            ))
        };
        let (splits, 1, 0) = cut(ends)? else { return None };
        let [examples, values] = self.parsed_with(splits)?;
        (cut(starts)? == (splits, 0, -1) && self.row_ids(x)? == self.rows(examples)).then_some(values)
    }
}
