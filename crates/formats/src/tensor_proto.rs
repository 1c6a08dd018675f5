//! Element types, shapes and tensors, to and from their messages.

use std::iter;
use std::sync::Arc;

use bytemuck::Pod;
use bytes::Bytes;
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};
use tensor::{
    DType, MAX_RANK, Object, PartialShape, Result, Shape, Tensor, bail, element_count, ensure, error,
};

use crate::proto::{
    DataType, TensorProto, TensorShapeProto, VariantTensorDataProto, tensor_shape_proto::Dim,
};

/// What `DataType` adds to a type for a reference to it.
const REFERENCE: i32 = 100;

/// How far a few bytes of a message may expand by repeating their last value.
const MAX_REPEATED_BYTES: usize = 2 << 30;

/// The element type that a `DataType` names or refers to.
pub fn dtype(data_type: i32) -> Result<DType> {
    let number = if data_type > REFERENCE { data_type - REFERENCE } else { data_type };
    let dtype = DType::ALL.iter().copied().find(|&dtype| dtype as i32 == number);
    dtype.ok_or_else(|| match DataType::try_from(data_type) {
        Ok(DataType::DtInvalid) => error!(InvalidArgument, "the element type is not set"),
        Ok(known) => error!(Unimplemented, "the element type {} is not supported", known.as_str_name()),
        Err(_) => error!(Unimplemented, "the element type with number {data_type} is not known"),
    })
}

impl TensorShapeProto {
    pub fn from_partial(shape: &PartialShape) -> Self {
        let dim = |size: &Option<usize>| Dim { size: size.map_or(-1, |size| size as i64) };
        Self {
            dim: shape.dims().into_iter().flatten().map(dim).collect(),
            unknown_rank: shape.dims().is_none(),
        }
    }

    pub fn to_partial(&self) -> Result<PartialShape> {
        if self.unknown_rank {
            return Ok(PartialShape::UNRANKED);
        }
        ensure!(self.dim.len() <= MAX_RANK, "rank {} is over the limit of {MAX_RANK}", self.dim.len());
        Ok(self.dim.iter().map(|dim| usize::try_from(dim.size).ok()).collect())
    }
}

/// The shape of stored values, all of which must be known. An absent one is a scalar's.
pub(crate) fn full_shape(shape: Option<&TensorShapeProto>) -> Result<Shape> {
    let Some(shape) = shape else { return Ok(Shape::new()) };
    let shape = shape.to_partial()?;
    shape.to_shape().ok_or_else(|| error!(InvalidArgument, "a tensor's shape must be known, but is {shape}"))
}

impl TensorProto {
    /// As in TensorFlow, the last of too few values is repeated, none means zeros, and a surplus is ignored.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let (dtype, shape) = (dtype(self.dtype)?, full_shape(self.tensor_shape.as_ref())?);
        let count = element_count(&shape)?;
        match dtype.storage() {
            DType::Resource => bail!(Unimplemented, "a stored {dtype} tensor is not supported"),
            DType::Variant => self.to_variants(&shape),
            _ if count == 0 => Tensor::zeros(dtype, &shape),
            DType::String => self.to_strings(&shape, count),
            _ if !self.tensor_content.is_empty() => {
                Tensor::from_owner(dtype, &shape, self.tensor_content.clone())
            }
            DType::F32 => pad(dtype, &shape, &self.float_val),
            DType::F64 => pad(dtype, &shape, &self.double_val),
            DType::C64 => pad(dtype, &shape, &self.scomplex_val),
            DType::C128 => pad(dtype, &shape, &self.dcomplex_val),
            DType::I64 => pad(dtype, &shape, &self.int64_val),
            DType::U32 => pad(dtype, &shape, &self.uint32_val),
            DType::U64 => pad(dtype, &shape, &self.uint64_val),
            DType::Bool => pad::<u8>(dtype, &shape, bytemuck::cast_slice(&self.bool_val)),
            DType::F16 | DType::BF16 => pad(dtype, &shape, &narrow(&self.half_val, |bits| bits as u16)),
            DType::I16 | DType::U16 => pad(dtype, &shape, &narrow(&self.int_val, |value| value as u16)),
            DType::I8 | DType::U8 => pad(dtype, &shape, &narrow(&self.int_val, |value| value as u8)),
            _ => pad(dtype, &shape, &self.int_val),
        }
    }

    /// Each is an `i32`, the one kind of variant that is plain data.
    fn to_variants(&self, shape: &[usize]) -> Result<Tensor> {
        let mut variants = self.variant_val.clone();
        if !self.tensor_content.is_empty() {
            let packed = self.to_strings(shape, element_count(shape)?)?;
            let decode = |bytes| crate::proto::decode(Bytes::copy_from_slice(bytes), "variant");
            variants = packed.strings()?.map(decode).collect::<Result<_>>()?;
        }
        let objects = variants.iter().map(|variant| {
            let name = &variant.type_name;
            ensure!(name == "int", Unimplemented, "a stored variant of type {name:?} is not supported");
            let Ok(bytes) = variant.metadata[..].try_into() else {
                bail!("an int variant must have 4 bytes")
            };
            Ok(Some(Arc::new(i32::from_le_bytes(bytes)) as Object))
        });
        Tensor::from_objects(DType::Variant, shape, objects.collect::<Result<_>>()?)
    }

    fn to_strings(&self, shape: &[usize], count: usize) -> Result<Tensor> {
        if !self.tensor_content.is_empty() {
            let (lengths, text) = string_lengths(&self.tensor_content, count)?;
            return split_strings(shape, &lengths, text);
        }
        let Some(last) = self.string_val.last() else { return Tensor::zeros(DType::String, shape) };
        check_repeats(shape, count.saturating_sub(self.string_val.len()), last.len() + DType::String.size())?;
        Tensor::from_strings(shape, self.string_val.iter().chain(iter::repeat(last)).take(count))
    }

    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        let tensor_shape = Some(TensorShapeProto::from_partial(&PartialShape::known(tensor.shape())));
        let mut proto = Self { dtype: tensor.dtype() as i32, tensor_shape, ..Self::default() };
        match tensor.dtype() {
            DType::String => proto.string_val = tensor.strings()?.map(Bytes::copy_from_slice).collect(),
            DType::Variant => {
                let variant = |object: Option<&Object>| {
                    let metadata = object?.downcast_ref::<i32>()?.to_le_bytes().to_vec().into();
                    Some(VariantTensorDataProto { type_name: "int".into(), metadata })
                };
                let variants = tensor.objects()?.map(variant).collect::<Option<_>>();
                proto.variant_val =
                    variants.ok_or_else(|| error!(Unimplemented, "a variant tensor cannot be written"))?;
            }
            _ => proto.tensor_content = plain_bytes(tensor)?,
        }
        Ok(proto)
    }

    /// With the values in the repeated field of their type.
    pub fn with_fields(tensor: &Tensor) -> Result<Self> {
        fn widen<T: Pod + Into<i32>>(tensor: &Tensor) -> Vec<i32> {
            bytemuck::cast_slice::<u8, T>(tensor.bytes()).iter().map(|&value| value.into()).collect()
        }
        let (mut proto, bytes) = (Self::from_tensor(tensor)?, tensor.bytes());
        proto.tensor_content.clear();
        match tensor.dtype().storage() {
            DType::F32 => proto.float_val = bytemuck::cast_slice(bytes).into(),
            DType::F64 => proto.double_val = bytemuck::cast_slice(bytes).into(),
            DType::C64 => proto.scomplex_val = bytemuck::cast_slice(bytes).into(),
            DType::C128 => proto.dcomplex_val = bytemuck::cast_slice(bytes).into(),
            DType::I64 => proto.int64_val = bytemuck::cast_slice(bytes).into(),
            DType::U32 => proto.uint32_val = bytemuck::cast_slice(bytes).into(),
            DType::U64 => proto.uint64_val = bytemuck::cast_slice(bytes).into(),
            DType::Bool => proto.bool_val = bytes.iter().map(|&byte| byte != 0).collect(),
            DType::F16 | DType::BF16 => proto.half_val = widen::<u16>(tensor),
            DType::I8 => proto.int_val = widen::<i8>(tensor),
            DType::U8 => proto.int_val = widen::<u8>(tensor),
            DType::I16 => proto.int_val = widen::<i16>(tensor),
            DType::U16 => proto.int_val = widen::<u16>(tensor),
            DType::I32 => proto.int_val = widen::<i32>(tensor),
            _ => {}
        }
        Ok(proto)
    }

    /// The most that [`Self::to_tensor`] allocates, which may be far more than the message holds.
    pub fn tensor_bytes(&self) -> Result<usize> {
        let count = element_count(&full_shape(self.tensor_shape.as_ref())?)?;
        let repeated = self
            .string_val
            .last()
            .map_or(0, Bytes::len)
            .saturating_mul(count.saturating_sub(self.string_val.len()));
        let text = self.string_val.iter().map(Bytes::len).sum::<usize>().saturating_add(repeated);
        Ok(count.saturating_mul(dtype(self.dtype)?.size()).saturating_add(text))
    }

    /// The bytes that TensorFlow's ops serialize a tensor to.
    pub fn serialize(tensor: &Tensor) -> Result<Vec<u8>> {
        Ok(Self::with_content(tensor)?.encode_to_vec())
    }

    /// With the values in `tensor_content`, strings too.
    pub fn with_content(tensor: &Tensor) -> Result<Self> {
        let mut proto = Self::from_tensor(tensor)?;
        if !proto.string_val.is_empty() {
            let mut packed = Vec::new();
            proto.string_val.iter().for_each(|string| encode_varint(string.len() as u64, &mut packed));
            proto.string_val.drain(..).for_each(|string| packed.extend(string));
            proto.tensor_content = packed.into();
        }
        Ok(proto)
    }

    /// Reads a serialized tensor that is an op's operand, so any fault in it is an invalid argument.
    pub fn parse(bytes: &[u8]) -> Result<Tensor> {
        let proto = crate::proto::decode::<Self>(Bytes::copy_from_slice(bytes), "tensor");
        proto
            .and_then(|proto| proto.to_tensor())
            .map_err(|cause| error!(InvalidArgument, "{}", cause.message()))
    }
}

/// The bytes of a tensor of numbers or booleans, as other programs read them.
pub(crate) fn plain_bytes(tensor: &Tensor) -> Result<Bytes> {
    struct Shared(Tensor);
    impl AsRef<[u8]> for Shared {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }
    match tensor.dtype() {
        dtype @ (DType::Resource | DType::Variant) => {
            bail!(Unimplemented, "a {dtype} tensor cannot be written")
        }
        DType::Bool => Ok(tensor.bytes().iter().map(|&byte| byte.min(1)).collect()),
        _ => Ok(Bytes::from_owner(Shared(tensor.clone()))),
    }
}

fn narrow<T>(values: &[i32], cast: impl Fn(i32) -> T) -> Vec<T> {
    values.iter().copied().map(cast).collect()
}

fn check_repeats(shape: &[usize], repeats: usize, size: usize) -> Result<()> {
    ensure!(
        repeats.saturating_mul(size) <= MAX_REPEATED_BYTES,
        ResourceExhausted,
        "repeating one value to fill shape {shape:?} is over the limit of 2 GiB"
    );
    Ok(())
}

/// A tensor that starts with `values` and goes on with their last element.
fn pad<T: Pod>(dtype: DType, shape: &[usize], values: &[T]) -> Result<Tensor> {
    let (values, size, count) = (bytemuck::cast_slice::<T, u8>(values), dtype.size(), element_count(shape)?);
    let given = count.min(values.len() / size);
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let (head, tail) = tensor.bytes_mut().split_at_mut(given * size);
    head.copy_from_slice(&values[..given * size]);
    if let Some(last) = head.rchunks_exact(size).next().filter(|last| last.iter().any(|&byte| byte != 0)) {
        check_repeats(shape, count - given, size)?;
        tail.chunks_exact_mut(size).for_each(|element| element.copy_from_slice(last));
    }
    Ok(tensor)
}

/// Reads the `count` varints with which packed strings start. Returns them and the rest.
pub(crate) fn string_lengths(mut bytes: &[u8], count: usize) -> Result<(Vec<u32>, &[u8])> {
    let lengths: Option<_> = (0..count).map(|_| decode_varint(&mut bytes).ok()?.try_into().ok()).collect();
    Ok((lengths.ok_or_else(|| error!(DataLoss, "the lengths of {count} strings are corrupt"))?, bytes))
}

pub(crate) fn split_strings(shape: &[usize], lengths: &[u32], mut text: &[u8]) -> Result<Tensor> {
    let total: u64 = lengths.iter().copied().map(u64::from).sum();
    ensure!(total == text.len() as u64, DataLoss, "strings of {total} bytes are stored in {}", text.len());
    Tensor::from_strings(shape, lengths.iter().filter_map(|&length| text.split_off(..length as usize)))
}
