//! Ops on protobuf messages of any type, and on `tf.Example` in JSON.

mod field;

use std::path::Path;

use formats::reflect;
use prost::encoding::{DecodeContext, WireType, decode_key, encode_key, skip_field};
use prost_reflect::MessageDescriptor;
use runtime::{Frame, Kernel};
use tensor::{DType, Result, StringsBuilder, Tensor, ensure, error};

use self::field::Field;
use super::wire::delimited;
use crate::families::state::files::files;
use crate::families::strings::column::Text;
use crate::{Bind, Dim, Extent, Fact, Primitive};

fn descriptor(source: &[u8], message_type: &str, cx: &Bind) -> Result<MessageDescriptor> {
    match source.strip_prefix(b"bytes://") {
        Some(set) => reflect::described(set, message_type),
        None if matches!(source, b"" | b"local://") => reflect::built_in(message_type),
        None => {
            let set = files(cx.resources).read(Path::new(&*String::from_utf8_lossy(source)))?;
            reflect::described(&set, message_type)
        }
    }
}

fn fields(message: &MessageDescriptor, names: &[String], dtypes: &[DType]) -> Result<Vec<Field>> {
    ensure!(
        names.len() == dtypes.len(),
        "there are {} field_names for {} tensors",
        names.len(),
        dtypes.len()
    );
    names.iter().zip(dtypes).map(|(name, &dtype)| Field::new(message, name, dtype)).collect()
}

op! {
    /// Each field's values are padded with its default, to the most that any message has and at least one.
    primitive tf.DecodeProtoV2(bytes: string) -> (sizes: int32, values: [output_types]);
    attrs {
        message_type: String,
        field_names: Vec<String>,
        output_types: Vec<DType>,
        descriptor_source: Text = Text(b"local://".into()),
        message_format: String = "binary".into(),
        sanitize: bool = false,
    }
}

/// The values of one field in all messages.
#[derive(Clone, Default)]
struct Column<'a> {
    numbers: Vec<u64>,
    strings: Vec<&'a [u8]>,
}

/// Adds a value to those of the current message, which has `size`. The last of a singular field wins.
#[inline]
fn add<T>(values: &mut Vec<T>, value: T, field: &Field, size: &mut i32) {
    if *size == 0 || field.is_repeated {
        *size += 1;
    } else {
        values.pop();
    }
    values.push(value);
}

fn collect<'a>(
    mut message: &'a [u8],
    fields: &[Field],
    columns: &mut [Column<'a>],
    sizes: &mut [i32],
) -> Option<()> {
    while !message.is_empty() {
        let start = message;
        let (number, wire_type) = decode_key(&mut message).ok()?;
        let skip = |rest: &mut &[u8]| skip_field(wire_type, number, rest, DecodeContext::default()).ok();
        let Some(index) = fields.iter().position(|field| field.number == number) else {
            skip(&mut message)?;
            continue;
        };
        let (field, Column { numbers, strings }, size) =
            (&fields[index], &mut columns[index], &mut sizes[index]);
        match (wire_type, wire_type == field.wire_type) {
            (WireType::LengthDelimited, true) => add(strings, delimited(&mut message)?, field, size),
            (WireType::StartGroup, true) => {
                skip(&mut message)?;
                add(strings, &start[..start.len() - message.len()], field, size);
            }
            (_, true) => add(numbers, field.read_number(&mut message)?, field, size),
            (WireType::LengthDelimited, false) => {
                let mut packed = delimited(&mut message).filter(|_| field.dtype != DType::String)?;
                while !packed.is_empty() {
                    add(numbers, field.read_packed_number(&mut packed)?, field, size);
                }
            }
            (_, false) => skip(&mut message)?,
        }
    }
    Some(())
}

/// Rows of `width`, which start with as many of `values` as `sizes` say.
fn padded<T: Copy>(
    mut values: &[T],
    sizes: impl Iterator<Item = usize>,
    width: usize,
    default: T,
) -> impl Iterator<Item = T> {
    sizes.flat_map(move |size| {
        let own = values.split_off(..size).unwrap_or_default();
        own.iter().copied().chain(std::iter::repeat_n(default, width - size))
    })
}

fn decode(frame: &Frame, messages: &Tensor, fields: &[Field]) -> Result<Vec<Tensor>> {
    ensure!(!messages.is_empty(), "there must be a message, got shape {:?}", messages.shape());
    let shape = |last: usize| [messages.shape(), &[last]].concat();
    let mut sizes = Tensor::zeros(DType::I32, &shape(fields.len()))?;
    let (mut columns, counts) = (vec![Column::default(); fields.len()], sizes.values_mut::<i32>()?);
    for (index, message) in messages.strings()?.enumerate() {
        ensure!(i32::try_from(message.len()).is_ok(), DataLoss, "message {index} is over 2 GiB");
        collect(message, fields, &mut columns, &mut counts[index * fields.len()..])
            .ok_or_else(|| error!(DataLoss, "message {index} is malformed"))?;
    }
    let values = fields.iter().zip(&columns).enumerate().map(|(index, (field, column))| {
        let own = counts[index..].iter().step_by(fields.len()).map(|&size| size as usize);
        let width = own.clone().fold(1, usize::max);
        // For strings, this only refuses a shape that is too large.
        let mut out = frame.allocate(field.dtype, &shape(width))?;
        if field.dtype == DType::String {
            return Tensor::from_strings(
                out.shape(),
                padded(&column.strings, own, width, &field.default_string),
            );
        }
        let elements = out.bytes_mut().chunks_exact_mut(field.dtype.size());
        for (element, bits) in elements.zip(padded(&column.numbers, own, width, field.default_number)) {
            element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
        }
        Ok(out)
    });
    let values = values.collect::<Result<Vec<_>>>()?;
    Ok([sizes].into_iter().chain(values).collect())
}

impl Primitive for DecodeProtoV2 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let dims = operands[0].dims()?.iter().copied();
        results[0].set_shape(dims.clone().chain([Dim::of(self.field_names.len())]));
        results[1..].iter_mut().try_for_each(|values| values.set_shape(dims.clone().chain([Dim::UNKNOWN])))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let message = descriptor(&self.descriptor_source, &self.message_type, cx)?;
        let (fields, format) =
            (fields(&message, &self.field_names, &self.output_types)?, self.message_format);
        ensure!(
            matches!(&*format, "binary" | "text"),
            "message_format must be binary or text, got {format:?}"
        );
        let (is_text, sanitize) = (format == "text", self.sanitize);
        Ok(Kernel::new(move |frame| {
            let mut messages = frame.take(0);
            if is_text || sanitize {
                let binary = messages.strings()?.map(|bytes| match is_text {
                    true => reflect::from_text(bytes.into(), &message),
                    false => reflect::sanitize(bytes, &message),
                });
                messages = Tensor::from_strings(messages.shape(), binary.collect::<Result<Vec<_>>>()?)?;
            }
            let results = decode(frame, &messages, &fields)?;
            frame.finish_all(results)
        }))
    }
}

op! {
    primitive tf.EncodeProto(sizes: int32, values: [Tinput_types]) -> (bytes: string);
    attrs { field_names: Vec<String>, message_type: String, descriptor_source: Text = Text(b"local://".into()) }
}

/// Writes the first `size` values in a row of `values`.
fn write(field: &Field, values: &Tensor, row: usize, size: i32, out: &mut Vec<u8>) -> Result<()> {
    let width = values.shape()[values.rank() - 1];
    ensure!((0..=width as i64).contains(&size.into()), "size {size} of message {row} is not in [0, {width}]");
    let places = row * width..row * width + size as usize;
    if field.dtype == DType::String {
        let strings = values.indexed_strings()?;
        places.for_each(|place| field.write_bytes(strings.get(place), out));
        return Ok(());
    }
    let numbers = places.map(|place| {
        let element = &values.bytes()[place * field.dtype.size()..][..field.dtype.size()];
        element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
    });
    if field.is_packed && size > 0 {
        let mut packed = Vec::new();
        numbers.for_each(|bits| field.write_number(bits, &mut packed));
        field.write_bytes(&packed, out);
    } else {
        for bits in numbers {
            encode_key(field.number, field.wire_type, out);
            field.write_number(bits, out);
        }
    }
    Ok(())
}

impl Primitive for EncodeProto {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.split_last()?.1.iter().copied())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let message = descriptor(&self.descriptor_source, &self.message_type, cx)?;
        let fields = fields(&message, &self.field_names, &cx.operand_types[1..])?;
        let mut order = Vec::from_iter(0..fields.len());
        order.sort_by_key(|&index| fields[index].number);
        Ok(Kernel::new(move |frame| {
            let shape = frame.input(0).shape();
            let batch = shape.strip_suffix(&[fields.len()]).filter(|batch| !batch.is_empty());
            let batch = batch.ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "sizes must have a batch's shape and then {}, got {shape:?}",
                    fields.len()
                )
            })?;
            for values in frame.inputs(1..frame.input_count()) {
                let fits = values.rank() == shape.len() && values.shape().starts_with(batch);
                ensure!(fits, "values of shape {:?} do not fit sizes of shape {shape:?}", values.shape());
            }
            let (mut out, mut message) = (StringsBuilder::default(), Vec::new());
            for (row, sizes) in frame.input(0).values::<i32>()?.chunks(fields.len().max(1)).enumerate() {
                message.clear();
                for &index in &order {
                    write(&fields[index], frame.input(1 + index), row, sizes[index], &mut message)?;
                }
                out.push(&message);
                out.check_size()?;
            }
            let messages = out.finish(batch)?;
            frame.finish(messages)
        }))
    }
}

op! {
    primitive tf.DecodeJSONExample(json_examples: string) -> (binary_examples: string);
}

impl Primitive for DecodeJSONExample {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let examples = frame.input(0).strings()?.map(reflect::example_from_json);
            let examples =
                Tensor::from_strings(frame.input(0).shape(), examples.collect::<Result<Vec<_>>>()?)?;
            frame.finish(examples)
        }))
    }
}
