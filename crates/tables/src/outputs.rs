//! A function's outputs as columns.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, ListArray, StringArray, make_array};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};
use ferroflow::TensorSpec;
use tensor::{DType, Result, Tensor, bail, ensure, error};

use crate::binding::{has_batch, row_dims, row_len};
use crate::cells::NUMBERS;
use crate::of_arrow;

fn element_type(spec: &TensorSpec) -> Result<(DType, DataType)> {
    match spec.dtype.map(DType::storage) {
        Some(DType::String) => Ok((DType::String, DataType::Utf8)),
        Some(DType::Bool) => Ok((DType::Bool, DataType::Boolean)),
        Some(DType::F16 | DType::BF16) => Ok((DType::F32, DataType::Float32)),
        dtype => match NUMBERS.iter().find(|row| Some(row.0) == dtype) {
            Some(row) => Ok(row.clone()),
            None => bail!(Unimplemented, "output {spec} cannot be a column"),
        },
    }
}

/// How many lists stand around an element. A row of one value needs none, and one of unknown rank is flattened.
fn depth(spec: &TensorSpec) -> usize {
    if row_len(spec) == Some(1) { 0 } else { row_dims(spec).map_or(1, <[_]>::len) }
}

pub fn field(spec: &TensorSpec) -> Result<Field> {
    let nested = (0..depth(spec)).fold(element_type(spec)?.1, |inner, _| DataType::new_list(inner, true));
    Ok(Field::new(&spec.name, nested, true))
}

pub fn column(spec: &TensorSpec, tensor: Tensor, rows: usize) -> Result<ArrayRef> {
    let (shape, (dtype, kind)) = (tensor.shape().to_vec(), element_type(spec)?);
    let has_rows = has_batch(spec) && shape.first() == Some(&rows);
    ensure!(has_rows || rows == 1, "output {:?} has shape {shape:?} for {rows} rows", spec.name);
    let sizes = match (&shape[usize::from(has_rows)..], depth(spec)) {
        (sizes, depth) if sizes.len() == depth => sizes.to_vec(),
        (_, 0) if tensor.len() == rows => Vec::new(),
        (_, depth @ 1..) => [vec![1; depth - 1], vec![tensor.len() / rows]].concat(),
        _ => bail!("output {spec} has shape {shape:?}"),
    };
    let tensor = formats::convert(tensor, dtype)?;
    let mut column: ArrayRef = match dtype {
        DType::String => {
            let texts = tensor.strings()?.map(str::from_utf8).collect::<Result<Vec<_>, _>>();
            Arc::new(StringArray::from(
                texts.map_err(|_| error!(InvalidArgument, "output {:?} is not UTF-8 text", spec.name))?,
            ))
        }
        DType::Bool => {
            Arc::new(BooleanArray::from(Vec::from_iter(tensor.bytes().iter().map(|&flag| flag != 0))))
        }
        _ => make_array(
            ArrayData::try_new(kind, tensor.len(), None, 0, vec![Buffer::from(tensor.bytes())], Vec::new())
                .map_err(of_arrow)?,
        ),
    };
    ensure!(
        column.len() <= i32::MAX as usize,
        ResourceExhausted,
        "output {:?} has too many values",
        spec.name
    );
    for (axis, &size) in sizes.iter().enumerate().rev() {
        let offsets =
            OffsetBuffer::from_repeated_length(size, rows * sizes[..axis].iter().product::<usize>());
        let item = Field::new_list_field(column.data_type().clone(), true);
        column = Arc::new(ListArray::try_new(item.into(), offsets, column, None).map_err(of_arrow)?);
    }
    Ok(column)
}
