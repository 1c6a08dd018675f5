//! Builds a `tf.Example` of each row.

use formats::example::{self, Kind};
use tensor::{DType, Result, StringsBuilder, Tensor};

use crate::cells::Flat;

/// Each feature has floats, `int64`s or strings. One without values is left out, so that its default applies.
pub fn build(features: &[(&str, Flat)], rows: usize) -> Result<Tensor> {
    let (mut examples, mut entries, mut list) = (StringsBuilder::default(), Vec::new(), Vec::new());
    for row in 0..rows {
        entries.clear();
        for (name, flat @ Flat { values, .. }) in
            features.iter().filter(|(_, flat)| !flat.range(row).is_empty())
        {
            list.clear();
            let kind = match values.dtype() {
                DType::F32 => {
                    list.extend_from_slice(bytemuck::cast_slice(&values.values::<f32>()?[flat.range(row)]));
                    Kind::Float
                }
                DType::I64 => {
                    values.values()?[flat.range(row)]
                        .iter()
                        .for_each(|&integer| example::push_integer(integer, &mut list));
                    Kind::Int64
                }
                _ => {
                    let strings = values.indexed_strings()?;
                    flat.range(row).for_each(|index| example::push_bytes(strings.get(index), &mut list));
                    Kind::Bytes
                }
            };
            example::push_feature(name.as_bytes(), Some(kind), &list, &mut entries);
        }
        example::push_bytes(&entries, &mut examples.text);
        examples.end_string();
    }
    examples.finish(&[rows])
}
