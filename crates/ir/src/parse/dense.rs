//! Parses `dense<...> : tensor<...>`.

use tensor::{DType, Result, Tensor, element_count};

use super::{MAX_SPLAT_BYTES, Parser};
use crate::spelling::complex_part;
use crate::{Attribute, Type};

impl Parser<'_> {
    /// The type comes last but tells how to read the elements, so they are skipped at first.
    pub(super) fn dense(&mut self) -> Result<Attribute> {
        let start = self.at;
        if !self.sees("<") {
            return Err(self.expected("'<'"));
        }
        self.skip_group()?;
        let ty = self.colon_type()?;
        let end = std::mem::replace(&mut self.at, start);
        let dtype = if let Type::Tensor(tensor) = &ty { Some(&tensor.0) } else { None };
        let attribute = match dtype {
            Some(&Type::Scalar(dtype)) if !matches!(dtype, DType::Resource | DType::Variant) => {
                let Some(shape) = ty.shape().and_then(|shape| shape.to_shape()) else {
                    return Err(self.error(format_args!("a constant needs a static shape, not {ty}")));
                };
                self.expect("<")?;
                let tensor = self.tensor(dtype, &shape)?;
                self.expect(">")?;
                Attribute::Dense(tensor.into())
            }
            _ => Attribute::Opaque(format!("dense{} : {ty}", self.group_text()?).into()),
        };
        self.at = end;
        Ok(attribute)
    }

    fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let start = self.at;
        let count = element_count(shape).map_err(|error| self.error(error.message()))?;
        let listed = if self.sees("[") { shape } else { &[] };
        let tensor = if count == 0 && self.sees(">") {
            Tensor::zeros(dtype, shape)
        } else if dtype == DType::String {
            let mut strings = Vec::new();
            self.elements(listed, &mut |p| p.string().map(|string| strings.push(string)))?;
            if listed != shape {
                self.charge_splat(count, dtype.size() + strings[0].len())?;
            }
            Tensor::from_strings(shape, strings.iter().cycle().take(count))
        } else {
            let mut bytes = Vec::new();
            if self.sees("\"") {
                bytes = self.hex(dtype, count)?;
            } else {
                self.elements(listed, &mut |p| p.element(dtype.storage(), &mut bytes))?;
            }
            if bytes.len() == dtype.size() && count != 1 {
                self.charge_splat(count, dtype.size())?;
                splat(dtype, shape, &bytes)
            } else {
                Tensor::from_owner(dtype, shape, bytes)
            }
        };
        tensor.map_err(|error| self.error_at(start, error.message()))
    }

    /// Nested lists of exactly the given shape.
    fn elements(&mut self, shape: &[usize], element: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let Some((&rows, inner)) = shape.split_first() else { return element(self) };
        let start = self.at;
        let found = self.delimited("[]", |p| p.elements(inner, element))?.len();
        if found != rows {
            return Err(
                self.error_at(start, format_args!("this list has {found} items, but the type has {rows}"))
            );
        }
        Ok(())
    }

    fn element(&mut self, dtype: DType, bytes: &mut Vec<u8>) -> Result<()> {
        if let Some(part) = complex_part(dtype) {
            for punctuation in ["(", ","] {
                self.expect(punctuation)?;
                self.element(part, bytes)?;
            }
            return self.expect(")");
        }
        let (start, literal) = (self.at, self.literal()?);
        bytes.extend_from_slice(&self.bits(start, literal, dtype)?.to_le_bytes()[..dtype.size()]);
        Ok(())
    }

    /// The bytes of all elements, or of one. Booleans are packed eight to a byte, or in newer files one.
    fn hex(&mut self, dtype: DType, count: usize) -> Result<Vec<u8>> {
        let start = self.at;
        let bytes =
            self.raw_string()?.strip_prefix("0x").and_then(|digits| base16ct::mixed::decode_vec(digits).ok());
        let bytes = bytes.ok_or_else(|| self.error_at(start, "expected \"0x\" and pairs of hex digits"))?;
        match bytes[..] {
            _ if dtype != DType::Bool => Ok(bytes),
            [byte @ (0 | 0xFF)] => Ok(vec![byte & 1]),
            _ if bytes.len() == count.div_ceil(8) => {
                Ok((0..count).map(|index| bytes[index / 8] >> (index % 8) & 1).collect())
            }
            _ if bytes.len() == count => Ok(bytes.iter().map(|&byte| u8::from(byte != 0)).collect()),
            _ => Err(self.error_at(start, format_args!("{count} booleans take {} bytes", count.div_ceil(8)))),
        }
    }

    /// Counts `count` copies of `size` bytes that the text spells only once.
    pub(super) fn charge_splat(&mut self, count: usize, size: usize) -> Result<()> {
        self.splat_bytes = self.splat_bytes.saturating_add(count.saturating_mul(size));
        if self.splat_bytes > MAX_SPLAT_BYTES {
            return Err(self.over_limit("the file's splats expand to over the limit of 4 GiB"));
        }
        Ok(())
    }
}

pub(crate) fn splat(dtype: DType, shape: &[usize], element: &[u8]) -> Result<Tensor> {
    // Zeros take no memory until they are written.
    if element.iter().all(|&byte| byte == 0) {
        return Tensor::zeros(dtype, shape);
    }
    Tensor::from_owner(dtype, shape, element.repeat(shape.iter().product()))
}
