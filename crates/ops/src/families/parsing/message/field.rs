//! One field of a described message, between its wire form and the elements of a tensor.

use prost::bytes::Bytes;
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{Kind, MessageDescriptor, Value};
use tensor::{DType, Result, bail, ensure};

use crate::families::parsing::wire::varint;

/// A number is the bits of a tensor's element, widened to 64.
pub struct Field {
    pub number: u32,
    pub dtype: DType,
    pub wire_type: WireType,
    pub is_repeated: bool,
    pub is_packed: bool,
    pub default_number: u64,
    pub default_string: Bytes,
    kind: Kind,
}

impl Field {
    /// `name` is a field's own, or an extension's full one.
    pub fn new(message: &MessageDescriptor, name: &str, dtype: DType) -> Result<Self> {
        macro_rules! facts {
            ($field:ident, $default:path) => {{
                let is_repeated = $field.is_list() || $field.is_map();
                let default =
                    if is_repeated { Value::default_value(&$field.kind()) } else { $default(&$field) };
                (
                    $field.number(),
                    $field.kind(),
                    [$field.is_group(), is_repeated, $field.is_packed()],
                    default,
                )
            }};
        }
        let (number, kind, [is_group, is_repeated, is_packed], default) =
            match (message.get_field_by_name(name), message.get_extension_by_full_name(name)) {
                (Some(field), _) => facts!(field, Value::default_value_for_field),
                (_, Some(extension)) => facts!(extension, Value::default_value_for_extension),
                _ => bail!("{} has no field {name:?}", message.full_name()),
            };
        let dtypes: &[DType] = match kind {
            Kind::Double => &[DType::F64],
            Kind::Float => &[DType::F32, DType::F64],
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => &[DType::I32, DType::I64],
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => &[DType::I64],
            Kind::Uint32 | Kind::Fixed32 => &[DType::U32, DType::U64],
            Kind::Uint64 | Kind::Fixed64 => &[DType::U64],
            Kind::Bool => &[DType::Bool],
            Kind::Enum(_) => &[DType::I32],
            Kind::String | Kind::Bytes | Kind::Message(_) => &[DType::String],
        };
        ensure!(dtypes.contains(&dtype), "field {name:?} must be {}, not {dtype}", dtypes[0]);

        let (default_number, default_string) = match default {
            Value::String(text) => (0, text.into()),
            Value::Bytes(bytes) => (0, bytes),
            Value::Bool(flag) => (flag.into(), Bytes::new()),
            Value::I32(value) | Value::EnumNumber(value) => (value as u64, Bytes::new()),
            Value::I64(value) => (value as u64, Bytes::new()),
            Value::U32(value) => (value.into(), Bytes::new()),
            Value::U64(value) => (value, Bytes::new()),
            Value::F32(value) => (float_bits(value, dtype), Bytes::new()),
            Value::F64(value) => (value.to_bits(), Bytes::new()),
            Value::Message(_) | Value::List(_) | Value::Map(_) => (0, Bytes::new()),
        };
        let wire_type = if is_group { WireType::StartGroup } else { kind.wire_type() };
        Ok(Self { number, dtype, wire_type, is_repeated, is_packed, default_number, default_string, kind })
    }

    #[inline]
    pub fn read_number(&self, bytes: &mut &[u8]) -> Option<u64> {
        let raw = match self.wire_type {
            WireType::ThirtyTwoBit => u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?).into(),
            WireType::SixtyFourBit => u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?),
            _ => varint(bytes)?,
        };
        let unzigzag = |raw: u64| raw >> 1 ^ (raw & 1).wrapping_neg();
        Some(match self.kind {
            Kind::Float => float_bits(f32::from_bits(raw as u32), self.dtype),
            Kind::Int32 | Kind::Sfixed32 => raw as i32 as u64,
            Kind::Uint32 => raw as u32 as u64,
            Kind::Sint32 => unzigzag(raw as u32 as u64),
            Kind::Sint64 => unzigzag(raw),
            Kind::Bool => (raw != 0).into(),
            _ => raw,
        })
    }

    /// TensorFlow widens a packed `int32` without its sign.
    #[inline]
    pub fn read_packed_number(&self, bytes: &mut &[u8]) -> Option<u64> {
        self.read_number(bytes)
            .map(|bits| if matches!(self.kind, Kind::Int32) { bits as u32 as u64 } else { bits })
    }

    pub fn write_number(&self, bits: u64, out: &mut Vec<u8>) {
        let zigzag = |value: i64| (value << 1 ^ value >> 63) as u64;
        let raw = match self.kind {
            Kind::Float if self.dtype == DType::F64 => (f64::from_bits(bits) as f32).to_bits().into(),
            Kind::Int32 | Kind::Enum(_) => bits as i32 as u64,
            Kind::Uint32 => bits as u32 as u64,
            Kind::Sint32 => zigzag((bits as i32).into()),
            Kind::Sint64 => zigzag(bits as i64),
            _ => bits,
        };
        match self.wire_type {
            WireType::ThirtyTwoBit => out.extend((raw as u32).to_le_bytes()),
            WireType::SixtyFourBit => out.extend(raw.to_le_bytes()),
            _ => encode_varint(raw, out),
        }
    }

    /// Writes a string, a message, a group or packed numbers, with its key.
    pub fn write_bytes(&self, bytes: &[u8], out: &mut Vec<u8>) {
        if self.wire_type == WireType::StartGroup {
            encode_key(self.number, WireType::StartGroup, out);
            out.extend(bytes);
            encode_key(self.number, WireType::EndGroup, out);
        } else {
            encode_key(self.number, WireType::LengthDelimited, out);
            encode_varint(bytes.len() as u64, out);
            out.extend(bytes);
        }
    }
}

fn float_bits(value: f32, dtype: DType) -> u64 {
    if dtype == DType::F64 { f64::from(value).to_bits() } else { value.to_bits().into() }
}
