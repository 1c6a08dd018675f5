//! Runs a function on rows, and finds those that it refuses.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use ferroflow::{Function, TensorSpec};
use tensor::{Code, DType, Error, Result, ensure};

use crate::binding::{Binding, Guess, has_batch, row_len};
use crate::{of_arrow, outputs};

const MAX_ROWS: usize = 512;
/// Rows of a few numbers go in larger batches, up to so many values, or cutting up their columns would cost more than the model.
const FEW_VALUES: usize = 1 << 16;
/// A call's inputs have about so many values at most.
const MAX_VALUES: usize = 1 << 21;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Columns that are carried through, before the outputs.
    pub keep: Vec<String>,
    /// The columns of inputs whose names match none.
    pub columns: Vec<(String, Vec<String>)>,
    /// The rows of one call. It never depends on timing, so neither do the scores.
    pub batch: Option<usize>,
    pub decimal_comma: bool,
    /// What black and white become, for an input that takes pixels.
    pub pixel_range: Option<[f32; 2]>,
}

pub struct Plan {
    pub(crate) function: Function,
    pub(crate) settings: Settings,
    /// If it parses `tf.Example`s.
    pub(crate) features: Vec<(String, DType)>,
    pub(crate) outputs: Vec<Field>,
    pub(crate) rows: usize,
    /// Whether a call may change the next one's answer. Each row is then run once, by itself and in order.
    pub(crate) has_state: bool,
}

impl Plan {
    pub fn new(function: Function, settings: Settings) -> Result<Self> {
        function.prepare()?;
        let (inputs, has_state) = (function.inputs(), function.writes_state()?);
        for (name, _) in &settings.columns {
            function
                .input_index(name)
                .or_else(|error| function.input_index(&format!("{name}:0")).map_err(|_| error))?;
        }
        let outputs = function.outputs().iter().map(outputs::field).collect::<Result<Vec<_>>>()?;
        for (index, name) in settings.keep.iter().enumerate() {
            let is_taken =
                settings.keep[..index].contains(name) || outputs.iter().any(|output| output.name() == name);
            ensure!(!is_taken, "two columns of the result would be named {name:?}");
        }
        let is_open =
            |spec: &TensorSpec| has_batch(spec) && spec.shape.dims().is_none_or(|dims| dims[0].is_none());
        let takes_batches =
            inputs.iter().filter(|spec| spec.default.is_none()).chain(function.outputs()).all(is_open);
        let values: usize = inputs.iter().filter_map(row_len).sum();
        let parses = inputs.iter().any(|spec| spec.dtype == Some(DType::String));
        let are_floats =
            inputs.iter().all(|spec| spec.dtype.is_some_and(DType::is_float) && row_len(spec).is_some());
        let most =
            if are_floats { (FEW_VALUES / values.max(1)).clamp(MAX_ROWS, 4 * MAX_ROWS) } else { MAX_ROWS };
        let rows = settings.batch.unwrap_or((MAX_VALUES / values.max(1)).min(most)).max(1);
        let rows = if takes_batches && !has_state { rows } else { 1 };
        let features = if parses { function.example_features()? } else { Vec::new() };
        Ok(Self { function, settings, features, outputs, rows, has_state })
    }

    pub fn outputs(&self) -> &[Field] {
        &self.outputs
    }

    /// The kept columns and the outputs of each row. A bad row is an error, which counts it from 0.
    pub fn score(&self, table: &RecordBatch) -> Result<RecordBatch> {
        let names = Vec::from_iter(table.schema_ref().fields().iter().map(|field| field.name().clone()));
        let is_file =
            names.len() == 1 && self.function.inputs().len() == 1 && crate::cells::is_text(table.column(0));
        let guess = if is_file && !self.features.iter().any(|(key, _)| *key == names[0]) {
            Guess::Files(0)
        } else {
            Guess::InOrder
        };
        let binding = Binding::new(self, &names, guess)?;
        let table = table.project(&binding.used).map_err(of_arrow)?;
        let schema = self.schema(table.schema_ref());
        self.score_rows(&binding, &table, &schema, &mut |row, error| Err(error.at(format_args!("row {row}"))))
    }

    /// `used` is that of the columns that a binding reads.
    pub(crate) fn schema(&self, used: &Schema) -> SchemaRef {
        let kept = used
            .fields()
            .iter()
            .zip(&self.settings.keep)
            .map(|(field, name)| Field::clone(field).with_name(name).with_nullable(true));
        Arc::new(Schema::new(Vec::from_iter(kept.chain(self.outputs.iter().cloned()))))
    }

    /// Leaves out the bad rows, unless `refuse` ends the work.
    pub(crate) fn score_rows(
        &self,
        binding: &Binding,
        table: &RecordBatch,
        schema: &SchemaRef,
        refuse: &mut dyn FnMut(usize, Error) -> Result<()>,
    ) -> Result<RecordBatch> {
        let (count, mut parts) = (table.num_rows(), Vec::new());
        let mut pending = Vec::from_iter(
            (0..count).step_by(self.rows).rev().map(|first| first..count.min(first + self.rows)),
        );
        while let Some(Range { start, end }) = pending.pop() {
            match self.call(binding, &table.slice(start, end - start), schema) {
                Ok(part) => parts.push(part),
                Err(error) if !is_about_data(&error) => return Err(error),
                Err(error) if end - start == 1 => refuse(start, error)?,
                // Halving finds the bad rows, whatever is wrong, and also parts rows that differ in length.
                Err(_) => pending.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
            }
        }
        arrow_select::concat::concat_batches(schema, &parts).map_err(of_arrow)
    }

    fn call(&self, binding: &Binding, rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let results = self.function.call(&binding.inputs(self.function.inputs(), rows)?)?;
        // Files may differ in the types of a column, and the first one decides.
        let kept = rows.columns().iter().zip(schema.fields()).take(self.settings.keep.len());
        let kept = kept.map(|(column, field)| {
            crate::cells::cast(column, field.data_type())
                .map_err(|error| error.at(format_args!("column {:?}", field.name())))
        });
        let scores = self
            .function
            .outputs()
            .iter()
            .zip(results)
            .map(|(spec, tensor)| outputs::column(spec, tensor, rows.num_rows()));
        RecordBatch::try_new(schema.clone(), kept.chain(scores).collect::<Result<_>>()?).map_err(of_arrow)
    }
}

fn is_about_data(error: &Error) -> bool {
    matches!(
        error.code(),
        Code::InvalidArgument | Code::OutOfRange | Code::DataLoss | Code::ResourceExhausted
    )
}
