//! Ops that read and write bytes: raw values, serialized tensors, Base64 and compressed data.

use std::io::{ErrorKind, Read};

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, URL_SAFE, URL_SAFE_NO_PAD};
use formats::proto::TensorProto;
use prost::Message;
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Shape, Tensor, bail, ensure, error};

use crate::families::strings::column::{map_strings, quoted, same_shape, scalar_string};
use crate::framework::operand::{integer, require_rank};
use crate::{Bind, Dim, Extent, Fact, Primitive};

/// How large one string may grow when it is decompressed, as in TensorFlow.
const MAX_DECOMPRESSED: u64 = i32::MAX as u64;

/// Finishes a kernel that reads the first `width` bytes of each string, padded with zeros, as values.
fn decode_raw(frame: &mut Frame, dtype: DType, width: usize, is_little_endian: bool) -> Result<()> {
    ensure!(dtype.is_plain(), "bytes cannot be read as {dtype}");
    ensure!(width.is_multiple_of(dtype.size()), "{width} bytes are no whole number of {dtype} values");
    let mut shape = Shape::from_slice(frame.input(0).shape());
    shape.push(width / dtype.size());
    let mut out = frame.allocate(dtype, &shape)?;
    for (row, string) in out.bytes_mut().chunks_exact_mut(width.max(1)).zip(frame.input(0).strings()?) {
        let (head, tail) = row.split_at_mut(string.len().min(width));
        head.copy_from_slice(&string[..head.len()]);
        tail.fill(0);
    }
    if is_little_endian != cfg!(target_endian = "little") {
        let size = if dtype.is_complex() { dtype.size() / 2 } else { dtype.size() };
        out.bytes_mut().chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    frame.finish(out)
}

op! {
    primitive tf.DecodeRaw(bytes: string) -> (output: out_type);
    attrs { out_type: DType, little_endian: bool = true }
}

impl Primitive for DecodeRaw {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied().chain([Dim::UNKNOWN]))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let width = frame.input(0).strings()?.next().map_or(0, <[u8]>::len);
            if let Some(other) = frame.input(0).strings()?.find(|string| string.len() != width) {
                bail!("all strings must have one length, got {width} and {} bytes", other.len());
            }
            decode_raw(frame, self.out_type, width, self.little_endian)
        }))
    }
}

op! {
    primitive tf.DecodePaddedRaw(input_bytes: string, fixed_length: int32) -> (output: out_type);
    attrs { out_type: DType, little_endian: bool = true }
}

impl Primitive for DecodePaddedRaw {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let bytes = operands[1].integer().and_then(|bytes| usize::try_from(bytes).ok());
        let width = bytes.map_or(Dim::UNKNOWN, |bytes| Dim::of(bytes / self.out_type.size()));
        results[0].set_shape(operands[0].dims()?.iter().copied().chain([width]))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let width = integer(require_rank(frame.input(1), 0, "fixed_length")?)?;
            ensure!(width > 0, "fixed_length must be positive, got {width}");
            decode_raw(frame, self.out_type, width as usize, self.little_endian)
        }))
    }
}

op! {
    primitive tf.ParseTensor(serialized: string) -> (output: out_type);
    attrs { out_type: DType }
}

impl Primitive for ParseTensor {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let bytes = scalar_string(frame.input(0), "serialized")?;
            let invalid = |cause: &str| error!(InvalidArgument, "{} is no tensor: {cause}", quoted(bytes));
            let message = TensorProto::decode(bytes).map_err(|cause| invalid(&cause.to_string()))?;
            let tensor = message.to_tensor().map_err(|cause| invalid(cause.message()))?;
            let (found, expected) = (tensor.dtype(), self.out_type);
            ensure!(found == expected, "the serialized tensor is {found}, not {expected}");
            frame.finish(tensor)
        }))
    }
}

op! {
    primitive tf.SerializeTensor(tensor: T) -> (serialized: string);
}

impl Primitive for SerializeTensor {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            frame.finish(Tensor::from_strings(
                &[],
                [TensorProto::from_tensor(frame.input(0))?.encode_to_vec()],
            )?)
        }))
    }
}

op! {
    /// With the alphabet that is safe in URLs.
    primitive tf.EncodeBase64(input: string) -> (output: string);
    attrs { pad: bool = false }
}

impl Primitive for EncodeBase64 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let engine = if self.pad { URL_SAFE } else { URL_SAFE_NO_PAD };
        Ok(Kernel::new(move |frame| {
            map_strings(frame, 1, |string, text| {
                let start = text.len();
                text.resize(start + string.len().div_ceil(3) * 4, 0);
                let written = engine.encode_slice(string, &mut text[start..]);
                text.truncate(start + written.map_err(|cause| error!(Internal, "{cause}"))?);
                Ok(())
            })
        }))
    }
}

op! {
    primitive tf.DecodeBase64(input: string) -> (output: string);
}

impl Primitive for DecodeBase64 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let engine =
            GeneralPurpose::new(&base64::alphabet::URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));
        Ok(Kernel::new(move |frame| {
            map_strings(frame, 1, |string, text| {
                // Padding is optional, but must be complete.
                let digits = match string {
                    [digits @ .., b'=', b'='] | [digits @ .., b'='] if string.len() % 4 == 0 => digits,
                    _ => string,
                };
                let invalid = |cause| error!(InvalidArgument, "{} is not Base64: {cause}", quoted(string));
                engine.decode_vec(digits, text).map_err(invalid)
            })
        }))
    }
}

op! {
    primitive tf.DecodeCompressed(bytes: string) -> (output: string);
    attrs { compression_type: String = String::new() }
}

fn decompress(decoder: &mut dyn Read, text: &mut Vec<u8>) -> std::io::Result<()> {
    match decoder.take(MAX_DECOMPRESSED + 1).read_to_end(text)? as u64 {
        ..=MAX_DECOMPRESSED => Ok(()),
        _ => Err(std::io::Error::new(ErrorKind::OutOfMemory, "it is over the limit of 2 GiB")),
    }
}

fn inflate(decoder: &mut dyn Read, text: &mut Vec<u8>) -> Result<()> {
    match decompress(decoder, text) {
        // TensorFlow gives what it could read of a truncated stream.
        Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => Ok(()),
        Err(cause) if cause.kind() == ErrorKind::OutOfMemory => bail!(ResourceExhausted, "{cause}"),
        outcome => outcome.map_err(|cause| error!(DataLoss, "the data cannot be decompressed: {cause}")),
    }
}

fn unzstd(string: &[u8], text: &mut Vec<u8>) -> Result<()> {
    let decoder = ruzstd::decoding::StreamingDecoder::new(string).map_err(std::io::Error::other);
    (decoder.and_then(|mut decoder| decompress(&mut decoder, text)))
        .map_err(|cause| error!(InvalidArgument, "the data cannot be decompressed: {cause}"))
}

impl Primitive for DecodeCompressed {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let decode: fn(&[u8], &mut Vec<u8>) -> Result<()> = match &*self.compression_type {
            "" => return Ok(Kernel::new(|frame| frame.finish(frame.input(0).clone()))),
            "ZLIB" => |string, text| inflate(&mut flate2::bufread::ZlibDecoder::new(string), text),
            "GZIP" => |string, text| inflate(&mut flate2::bufread::MultiGzDecoder::new(string), text),
            "ZSTD" => unzstd,
            other => bail!("compression_type must be empty, ZLIB, GZIP or ZSTD, got {other:?}"),
        };
        Ok(Kernel::new(move |frame| map_strings(frame, 10, decode)))
    }
}
