//! NumPy's `.npy` files.

use std::borrow::Cow;

use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use tensor::{DType, Result, Shape, Tensor, bail, bf16, element_count, ensure, error};

use crate::tensor_proto::plain_bytes;

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;

/// The types that NumPy shares with TensorFlow, with their codes.
const CODES: [(DType, &str); 14] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::C64, "c8"),
    (DType::C128, "c16"),
];

/// Reads an array of any byte order and layout. Unicode strings become UTF-8.
pub fn decode(mut bytes: &[u8]) -> Result<Tensor> {
    check_header(bytes)?;
    let header = NpyHeader::from_reader(&mut bytes)
        .map_err(|cause| error!(DataLoss, "the .npy header is corrupt: {cause}"))?;
    let npyz::DType::Plain(ty) = header.dtype() else { bail!("the .npy file holds records, not an array") };
    ensure!(
        !ty.uses_pickled_array(),
        "the .npy file holds pickled Python objects, which are never loaded: \
         save it as `array.astype(bytes)`, `array.astype(str)` or an array of numbers"
    );
    let shape: Shape = header.shape().iter().map(|&size| size as usize).collect();
    let (count, size) = (element_count(&shape)?, ty.num_bytes().unwrap_or(usize::MAX));
    let needed = count.saturating_mul(size);
    let Some(data) = bytes.get(..needed) else {
        bail!(
            DataLoss,
            "the .npy file is truncated: shape {shape:?} needs {needed} bytes, got {}",
            bytes.len()
        );
    };
    let mut data = Cow::from(data);
    if header.order() == Order::Fortran && needed > 0 {
        data = to_row_major(&data, &shape, size).into();
    }
    if ty.endianness() == Endianness::Big && needed > 0 {
        let word = match ty.type_char() {
            TypeChar::ByteStr => 1,
            TypeChar::UnicodeStr => 4,
            TypeChar::Complex => size / 2,
            _ => size,
        };
        data.to_mut().chunks_exact_mut(word).for_each(<[u8]>::reverse);
    }
    elements(&ty, &shape, &data, size)
}

/// Refuses the headers on which `npyz` would allocate, recurse or multiply without bound.
fn check_header(bytes: &[u8]) -> Result<()> {
    ensure!(!bytes.starts_with(b"PK"), "this is an .npz archive: save each array with `numpy.save`");
    let (length, rest) = match bytes.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, ref rest @ ..]) => (u16::from_le_bytes([a, b]).into(), rest),
        Some(&[_, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
        _ => bail!(DataLoss, "not an .npy file, or a truncated one"),
    };
    let text = rest.get(..length).filter(|_| length <= MAX_HEADER_BYTES).map(String::from_utf8_lossy);
    let text = text.ok_or_else(|| error!(DataLoss, "the .npy header is truncated or corrupt"))?;
    ensure!(text.matches(['{', '(', '[']).count() <= 3, "the .npy file holds records, not an array");
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let size = numbers.try_fold(1_i64, |size, digits| size.checked_mul(digits.parse::<i64>().ok()?.max(1)));
    ensure!(size.is_some(), ResourceExhausted, "the .npy file's shape has too many elements");
    Ok(())
}

fn to_row_major(data: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let mut result = Vec::with_capacity(data.len());
    for mut index in 0..data.len() / size {
        let mut source = 0;
        for &dim in shape.iter().rev() {
            source = source * dim + index % dim;
            index /= dim;
        }
        result.extend_from_slice(&data[source * size..][..size]);
    }
    result
}

fn elements(ty: &TypeStr, shape: &[usize], data: &[u8], size: usize) -> Result<Tensor> {
    /// NumPy pads strings with zeros.
    fn unpadded<T: Default + PartialEq>(units: &[T]) -> &[T] {
        &units[..units.iter().rposition(|unit| *unit != T::default()).map_or(0, |last| last + 1)]
    }
    match ty.type_char() {
        TypeChar::ByteStr | TypeChar::UnicodeStr if size == 0 => Tensor::zeros(DType::String, shape),
        TypeChar::ByteStr => Tensor::from_strings(shape, data.chunks_exact(size).map(unpadded)),
        TypeChar::UnicodeStr => {
            let strings = data.chunks_exact(size).map(|item| {
                let points = unpadded(item.as_chunks().0).iter();
                points.map(|&point| char::from_u32(u32::from_le_bytes(point))).collect::<Option<String>>()
            });
            let strings: Option<Vec<_>> = strings.collect();
            Tensor::from_strings(
                shape,
                strings.ok_or_else(|| error!(DataLoss, "a string is not valid Unicode"))?,
            )
        }
        kind => {
            let code = format!("{}{size}", kind.to_str());
            let Some(&(dtype, _)) = CODES.iter().find(|(_, known)| *known == code) else {
                bail!("NumPy's type {ty} has no match in TensorFlow: convert the array with `astype`");
            };
            Tensor::from_bytes(dtype, shape, data)
        }
    }
}

/// Writes strings as NumPy's bytes, and bfloat16, which NumPy lacks, as float32.
pub fn encode(tensor: &Tensor) -> Result<Vec<u8>> {
    match tensor.dtype() {
        DType::String => encode_strings(tensor),
        DType::BF16 => {
            let values: Vec<f32> = tensor.values::<bf16>()?.iter().map(|value| value.to_f32()).collect();
            encode(&Tensor::new(tensor.shape(), &values)?)
        }
        dtype => {
            let data = plain_bytes(tensor)?;
            let code = CODES.iter().find(|(known, _)| *known == dtype.storage()).map_or("", |(_, code)| code);
            let mut file = start_file(code, tensor.shape(), data.len())?;
            file.extend_from_slice(&data);
            Ok(file)
        }
    }
}

fn encode_strings(tensor: &Tensor) -> Result<Vec<u8>> {
    let width = tensor.strings()?.map(<[u8]>::len).fold(1, usize::max);
    let mut file = start_file(&format!("S{width}"), tensor.shape(), width.saturating_mul(tensor.len()))?;
    for string in tensor.strings()? {
        ensure!(string.last() != Some(&0), "a string ends in a zero byte, which .npy would lose: use JSON");
        file.extend_from_slice(string);
        file.resize(file.len() + width - string.len(), 0);
    }
    Ok(file)
}

/// The header, with room for `size` bytes after it.
fn start_file(code: &str, shape: &[usize], size: usize) -> Result<Vec<u8>> {
    let failed =
        |cause: &dyn std::fmt::Display| error!(ResourceExhausted, "cannot make an .npy file: {cause}");
    let dtype = npyz::DType::Plain(format!("<{code}").parse().map_err(|cause| failed(&cause))?);
    let shape: Vec<_> = shape.iter().map(|&size| size as u64).collect();
    let options = WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(Vec::new());
    let mut file = options.write_header_only().map_err(|cause| failed(&cause))?;
    file.try_reserve_exact(size).map_err(|cause| failed(&cause))?;
    Ok(file)
}
