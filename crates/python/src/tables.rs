//! Scores Arrow batches, which cross through Arrow's C data interface.

#![allow(unsafe_code, reason = "the border with Arrow's C data interface")]

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi, to_ffi};
use arrow_array::{Array, RecordBatch, StructArray};
use arrow_schema::{DataType, Schema};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tables::Settings;
use tensor::error;

use crate::function::Function;
use crate::raise;

fn invalid(cause: impl std::fmt::Display) -> PyErr {
    raise(error!(InvalidArgument, "{cause}"))
}

#[pyclass(frozen, module = "ferroflow._native")]
pub struct Plan(tables::Plan);

#[pymethods]
impl Plan {
    #[new]
    fn new(
        py: Python,
        function: PyRef<Function>,
        keep: Vec<String>,
        columns: Vec<(String, Vec<String>)>,
        pixel_range: Option<[f32; 2]>,
    ) -> PyResult<Self> {
        let (function, mut settings) = (function.function.clone(), Settings::default());
        (settings.keep, settings.columns, settings.pixel_range) = (keep, columns, pixel_range);
        py.detach(|| tables::Plan::new(function, settings)).map(Self).map_err(raise)
    }

    /// No rows, with the columns of the outputs.
    fn outputs(&self) -> Batch {
        Batch(RecordBatch::new_empty(Schema::new(self.0.outputs().to_vec()).into()))
    }

    fn score(&self, batch: &Bound<PyAny>) -> PyResult<Batch> {
        let (schema, array): (Bound<PyCapsule>, Bound<PyCapsule>) =
            batch.call_method0("__arrow_c_array__")?.extract()?;
        let (schema_at, array_at) =
            (schema.pointer_checked(Some(c"arrow_schema"))?, array.pointer_checked(Some(c"arrow_array"))?);
        // SAFETY: Capsules of these names hold these structs. The array is moved out of its own, and the schema is only read.
        let data = unsafe {
            from_ffi(
                FFI_ArrowArray::from_raw(array_at.cast().as_ptr()),
                schema_at.cast::<FFI_ArrowSchema>().as_ref(),
            )
        };
        let data = data.map_err(invalid)?;
        if !matches!(data.data_type(), DataType::Struct(_)) || data.null_count() > 0 {
            return Err(invalid("expected a record batch"));
        }
        let rows = RecordBatch::from(StructArray::from(data));
        batch.py().detach(|| self.0.score(&rows)).map(Batch).map_err(raise)
    }
}

#[pyclass(frozen, module = "ferroflow._native")]
pub struct Batch(RecordBatch);

#[pymethods]
impl Batch {
    /// A producer may pass over the schema that is asked for.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        drop(requested_schema);
        let (array, schema) = to_ffi(&StructArray::from(self.0.clone()).to_data()).map_err(invalid)?;
        Ok((
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, array, c"arrow_array")?,
        ))
    }
}
