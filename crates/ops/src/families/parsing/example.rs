//! TensorFlow's ops that parse examples, as [`ParseFeatures`].

use ir::Value;
use tensor::{Bool, DType, PartialShape, Result, Tensor, ensure};

use super::features::ParseFeatures;
use crate::families::join::Pack;
use crate::families::shape::EnsureShape;
use crate::families::strings::column::Text;
use crate::{Builder, Composite, Values};

/// The types of the sparse, dense and ragged features, and of the last's splits.
type Types<'a> = [&'a [DType]; 4];

fn parser(sequence: bool, lists: bool, types: Types, shapes: &[PartialShape]) -> ParseFeatures {
    let [sparse_types, dense_types, ragged_types, split_types] = types.map(Vec::from);
    let dense_shapes = shapes.into();
    ParseFeatures { sequence, lists, sparse_types, dense_types, dense_shapes, ragged_types, split_types }
}

/// `head` is the examples, their names and the three kinds of keys.
fn parse(b: &mut Builder, parser: ParseFeatures, head: [Value; 5], defaults: &[Value]) -> Result<Values> {
    b.op_results(parser, &[&head, defaults].concat())
}

fn constant_keys(b: &mut Builder, keys: &[Text]) -> Result<Value> {
    Ok(b.constant(Tensor::from_strings(&[keys.len()], keys.iter().map(|key| &key.0))?))
}

/// Takes the next `count` operands, which are scalar keys, as one vector.
fn packed_keys(b: &mut Builder, operands: &mut &[Value], count: usize) -> Result<Value> {
    match operands.split_off(..count) {
        None | Some([]) => constant_keys(b, &[]),
        Some(keys) => b.op(Pack { axis: 0 }, keys),
    }
}

fn with_rank(b: &mut Builder, value: Value, rank: usize) -> Result<Value> {
    b.op(EnsureShape { shape: std::iter::repeat_n(None, rank).collect() }, &[value])
}

fn dtypes(b: &Builder, values: &[Value]) -> Vec<DType> {
    values.iter().map(|&value| b.dtype(value)).collect()
}

/// Refuses a count that disagrees with the list of types which it restates.
fn check_counts<const N: usize>(pairs: [(usize, &[DType]); N]) -> Result<()> {
    for (count, types) in pairs {
        ensure!(count == types.len(), "{count} features cannot have the types {types:?}");
    }
    Ok(())
}

op! {
    composite tf.ParseExampleV2(
        serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string,
        dense_defaults: [Tdense],
    ) -> (
        sparse_indices: [int64; num_sparse], sparse_values: [sparse_types],
        sparse_shapes: [int64; num_sparse], dense_values: [Tdense], ragged_values: [ragged_value_types],
        ragged_row_splits: [ragged_split_types],
    );
    attrs {
        num_sparse: usize,
        sparse_types: Vec<DType>,
        ragged_value_types: Vec<DType>,
        ragged_split_types: Vec<DType>,
        dense_shapes: Vec<PartialShape>,
    }
}

impl Composite for ParseExampleV2 {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        check_counts([(self.num_sparse, &self.sparse_types)])?;
        let dense = dtypes(b, &operands[5..]);
        let types: Types = [&self.sparse_types, &dense, &self.ragged_value_types, &self.ragged_split_types];
        b.op_results(parser(false, false, types, &self.dense_shapes), operands)
    }
}

op! {
    composite tf.ParseExample(
        serialized: string, names: string, sparse_keys: [string; Nsparse], dense_keys: [string; Ndense],
        dense_defaults: [Tdense],
    ) -> (
        sparse_indices: [int64; Nsparse], sparse_values: [sparse_types], sparse_shapes: [int64; Nsparse],
        dense_values: [Tdense],
    );
    attrs { Nsparse: usize, Ndense: usize, sparse_types: Vec<DType>, dense_shapes: Vec<PartialShape> }
}

impl Composite for ParseExample {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        check_counts([(self.Nsparse, &self.sparse_types)])?;
        let rest = &mut &operands[2..];
        let (sparse, dense) = (packed_keys(b, rest, self.Nsparse)?, packed_keys(b, rest, self.Ndense)?);
        let head = [with_rank(b, operands[0], 1)?, operands[1], sparse, dense, constant_keys(b, &[])?];
        let parser =
            parser(false, false, [&self.sparse_types, &dtypes(b, rest), &[], &[]], &self.dense_shapes);
        parse(b, parser, head, rest)
    }
}

op! {
    composite tf.ParseSingleExample(serialized: string, dense_defaults: [Tdense]) -> (
        sparse_indices: [int64; num_sparse], sparse_values: [sparse_types],
        sparse_shapes: [int64; num_sparse], dense_values: [Tdense],
    );
    attrs {
        num_sparse: usize,
        sparse_keys: Vec<Text>,
        dense_keys: Vec<Text>,
        sparse_types: Vec<DType>,
        dense_shapes: Vec<PartialShape>,
    }
}

impl Composite for ParseSingleExample {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        check_counts([(self.num_sparse, &self.sparse_types)])?;
        let (sparse, dense) = (constant_keys(b, &self.sparse_keys)?, constant_keys(b, &self.dense_keys)?);
        let (none, defaults) = (constant_keys(b, &[])?, &operands[1..]);
        let head = [with_rank(b, operands[0], 0)?, none, sparse, dense, none];
        let types: Types = [&self.sparse_types, &dtypes(b, defaults), &[], &[]];
        parse(b, parser(false, false, types, &self.dense_shapes), head, defaults)
    }
}

op! {
    composite tf.ParseSequenceExampleV2(
        serialized: string, debug_name: string, context_sparse_keys: string, context_dense_keys: string,
        context_ragged_keys: string, feature_list_sparse_keys: string, feature_list_dense_keys: string,
        feature_list_ragged_keys: string, feature_list_dense_missing_assumed_empty: bool,
        context_dense_defaults: [Tcontext_dense],
    ) -> (
        context_sparse_indices: [int64; Ncontext_sparse], context_sparse_values: [context_sparse_types],
        context_sparse_shapes: [int64; Ncontext_sparse], context_dense_values: [Tcontext_dense],
        context_ragged_values: [context_ragged_value_types],
        context_ragged_row_splits: [context_ragged_split_types],
        feature_list_sparse_indices: [int64; Nfeature_list_sparse],
        feature_list_sparse_values: [feature_list_sparse_types],
        feature_list_sparse_shapes: [int64; Nfeature_list_sparse],
        feature_list_dense_values: [feature_list_dense_types],
        feature_list_dense_lengths: [int64; Nfeature_list_dense],
        feature_list_ragged_values: [feature_list_ragged_value_types],
        feature_list_ragged_outer_splits: [feature_list_ragged_split_types],
        feature_list_ragged_inner_splits: [feature_list_ragged_split_types],
    );
    attrs {
        Ncontext_sparse: usize = 0,
        Tcontext_dense: Vec<DType> = Vec::new(),
        context_sparse_types: Vec<DType> = Vec::new(),
        context_ragged_value_types: Vec<DType> = Vec::new(),
        context_ragged_split_types: Vec<DType> = Vec::new(),
        context_dense_shapes: Vec<PartialShape> = Vec::new(),
        Nfeature_list_sparse: usize = 0,
        Nfeature_list_dense: usize = 0,
        feature_list_dense_types: Vec<DType> = Vec::new(),
        feature_list_sparse_types: Vec<DType> = Vec::new(),
        feature_list_ragged_value_types: Vec<DType> = Vec::new(),
        feature_list_ragged_split_types: Vec<DType> = Vec::new(),
        feature_list_dense_shapes: Vec<PartialShape> = Vec::new(),
    }
}

impl Composite for ParseSequenceExampleV2 {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        check_counts([
            (self.Ncontext_sparse, &self.context_sparse_types),
            (self.Nfeature_list_sparse, &self.feature_list_sparse_types),
            (self.Nfeature_list_dense, &self.feature_list_dense_types),
        ])?;
        let context: Types = [
            &self.context_sparse_types,
            &dtypes(b, &operands[9..]),
            &self.context_ragged_value_types,
            &self.context_ragged_split_types,
        ];
        let lists: Types = [
            &self.feature_list_sparse_types,
            &self.feature_list_dense_types,
            &self.feature_list_ragged_value_types,
            &self.feature_list_ragged_split_types,
        ];
        let context = parser(true, false, context, &self.context_dense_shapes);
        let lists = parser(true, true, lists, &self.feature_list_dense_shapes);
        let mut results = b.op_results(context, &[&operands[..5], &operands[9..]].concat())?;
        results.extend(b.op_results(lists, &[&operands[..2], &operands[5..9]].concat())?);
        Ok(results)
    }
}

op! {
    composite tf.ParseSequenceExample(
        serialized: string, debug_name: string, context_dense_defaults: [Tcontext_dense],
    ) -> (
        context_sparse_indices: [int64; Ncontext_sparse], context_sparse_values: [context_sparse_types],
        context_sparse_shapes: [int64; Ncontext_sparse], context_dense_values: [Tcontext_dense],
        feature_list_sparse_indices: [int64; Nfeature_list_sparse],
        feature_list_sparse_values: [feature_list_sparse_types],
        feature_list_sparse_shapes: [int64; Nfeature_list_sparse],
        feature_list_dense_values: [feature_list_dense_types],
        feature_list_dense_lengths: [int64; Nfeature_list_dense],
    );
    attrs {
        feature_list_dense_missing_assumed_empty: Vec<Text>,
        context_sparse_keys: Vec<Text>,
        context_dense_keys: Vec<Text>,
        feature_list_sparse_keys: Vec<Text>,
        feature_list_dense_keys: Vec<Text>,
        Ncontext_sparse: usize = 0,
        Ncontext_dense: usize = 0,
        Nfeature_list_sparse: usize = 0,
        Nfeature_list_dense: usize = 0,
        context_sparse_types: Vec<DType> = Vec::new(),
        Tcontext_dense: Vec<DType> = Vec::new(),
        feature_list_dense_types: Vec<DType> = Vec::new(),
        context_dense_shapes: Vec<PartialShape> = Vec::new(),
        feature_list_sparse_types: Vec<DType> = Vec::new(),
        feature_list_dense_shapes: Vec<PartialShape> = Vec::new(),
    }
}

impl Composite for ParseSequenceExample {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        check_counts([(self.Ncontext_dense, &dtypes(b, &operands[2..]))])?;
        let mut all = operands[..2].to_vec();
        for keys in [&self.context_sparse_keys, &self.context_dense_keys, &Vec::new()].into_iter().chain([
            &self.feature_list_sparse_keys,
            &self.feature_list_dense_keys,
            &Vec::new(),
        ]) {
            all.push(constant_keys(b, keys)?);
        }
        let is_optional = |key: &Text| self.feature_list_dense_missing_assumed_empty.contains(key);
        let flags = Vec::from_iter(self.feature_list_dense_keys.iter().map(is_optional).map(Bool::from));
        all.push(b.constant(Tensor::new(&[flags.len()], &flags)?));
        all.extend(&operands[2..]);
        newest_version(self)?.expand(b, &all)
    }
}

/// The older ops have the same attributes, less those of ragged features.
fn newest_version(op: &impl crate::Declaration) -> Result<ParseSequenceExampleV2> {
    crate::Declaration::read(&op.write())
}

op! {
    composite tf.ParseSingleSequenceExample(
        serialized: string, feature_list_dense_missing_assumed_empty: string,
        context_sparse_keys: [string; Ncontext_sparse], context_dense_keys: [string; Ncontext_dense],
        feature_list_sparse_keys: [string; Nfeature_list_sparse],
        feature_list_dense_keys: [string; Nfeature_list_dense], context_dense_defaults: [Tcontext_dense],
        debug_name: string,
    ) -> (
        context_sparse_indices: [int64; Ncontext_sparse], context_sparse_values: [context_sparse_types],
        context_sparse_shapes: [int64; Ncontext_sparse], context_dense_values: [Tcontext_dense],
        feature_list_sparse_indices: [int64; Nfeature_list_sparse],
        feature_list_sparse_values: [feature_list_sparse_types],
        feature_list_sparse_shapes: [int64; Nfeature_list_sparse],
        feature_list_dense_values: [feature_list_dense_types],
    );
    attrs {
        Ncontext_sparse: usize = 0,
        Ncontext_dense: usize = 0,
        Nfeature_list_sparse: usize = 0,
        Nfeature_list_dense: usize = 0,
        context_sparse_types: Vec<DType> = Vec::new(),
        Tcontext_dense: Vec<DType> = Vec::new(),
        feature_list_dense_types: Vec<DType> = Vec::new(),
        context_dense_shapes: Vec<PartialShape> = Vec::new(),
        feature_list_sparse_types: Vec<DType> = Vec::new(),
        feature_list_dense_shapes: Vec<PartialShape> = Vec::new(),
    }
}

impl Composite for ParseSingleSequenceExample {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let (rest, name) = (&mut &operands[2..operands.len() - 1], operands[operands.len() - 1]);
        let mut all = vec![with_rank(b, operands[0], 0)?, name];
        let list_counts = [self.Nfeature_list_sparse, self.Nfeature_list_dense, 0];
        for count in [self.Ncontext_sparse, self.Ncontext_dense, 0].into_iter().chain(list_counts) {
            all.push(packed_keys(b, rest, count)?);
        }
        all.push(with_rank(b, operands[1], 1)?);
        all.extend(*rest);
        let mut results = newest_version(self)?.expand(b, &all)?;
        // This op gives no lengths.
        results.truncate(results.len() - self.Nfeature_list_dense);
        Ok(results)
    }
}
