//! The attributes and types of a bytecode file, each decoded when it is first used.

use tensor::{DType, MAX_RANK, PartialShape, Result, Tensor, element_count, ensure};

use super::reader::{Reader, corrupt, item};
use crate::parse::MAX_SPLAT_BYTES;
use crate::parse::dense::splat;
use crate::spelling::{float_from_bits, integer_from_bits};
use crate::{Attribute, Attributes, FunctionType, MAX_NESTING, Name, Type};

/// Each op copies its dictionary.
const MAX_DICTIONARY_LEN: usize = 256;

/// What stands for an attribute that no op of ours reads.
const UNREAD: Attribute = Attribute::Opaque(Name::new_static("#unread"));

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Empty for an entry that is spelled as text.
    pub dialect: &'a str,
    pub bytes: Reader<'a>,
}

#[derive(Default)]
pub struct Entries<'a> {
    pub strings: Vec<&'a [u8]>,
    pub attributes: Vec<(Entry<'a>, Option<Attribute>)>,
    pub types: Vec<(Entry<'a>, Option<Type>)>,
    depth: usize,
    splat_bytes: usize,
}

impl<'a> Entries<'a> {
    pub fn string(&self, index: usize) -> Result<&'a str> {
        str::from_utf8(item(&self.strings, index, "string")?).map_err(|_| corrupt("a name is not UTF-8"))
    }

    /// Reads the number of one.
    pub fn attribute(&mut self, from: &mut Reader) -> Result<Attribute> {
        let index = from.index()?;
        let (entry, known) = item(&self.attributes, index, "attribute")?;
        let attribute = known.map_or_else(|| self.nested(|this| this.decode_attribute(entry)), Ok)?;
        Ok(self.attributes[index].1.insert(attribute).clone())
    }

    pub fn ty(&mut self, from: &mut Reader) -> Result<Type> {
        self.type_at(from.index()?)
    }

    pub fn type_at(&mut self, index: usize) -> Result<Type> {
        let (entry, known) = item(&self.types, index, "type")?;
        let ty = known.map_or_else(|| self.nested(|this| this.decode_type(entry)), Ok)?;
        Ok(self.types[index].1.insert(ty).clone())
    }

    fn nested<T>(&mut self, decode: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(
            self.depth < MAX_NESTING,
            ResourceExhausted,
            "nesting is deeper than the limit of {MAX_NESTING}"
        );
        self.depth += 1;
        let decoded = decode(self);
        self.depth -= 1;
        decoded
    }

    fn decode_attribute(&mut self, Entry { dialect, mut bytes }: Entry) -> Result<Attribute> {
        if !matches!(dialect, "builtin" | "vhlo") {
            return Ok(UNREAD);
        }
        let from = &mut bytes;
        let choice =
            |from: &mut Reader, names: &[&str]| item(names, from.index()?, "choice").map(Attribute::string);
        Ok(match (dialect, from.index()?) {
            ("builtin", 1) | ("vhlo", 6) => self.dictionary(from)?,
            ("builtin", 2) | ("vhlo", 14) => Attribute::string(item(&self.strings, from.index()?, "string")?),
            // A named location stands for its name.
            ("builtin", 14) => self.attribute(from)?,
            ("vhlo", 1) => {
                // Arrays in arrays could nest without end, one decoded entry in the next.
                let flat = |item| if matches!(item, Attribute::Array(_)) { UNREAD } else { item };
                Attribute::Array(from.list(|from| self.attribute(from).map(flat))?.into())
            }
            ("vhlo", 2) => Attribute::Bool(from.index()? != 0),
            ("vhlo", 3) => choice(from, &["EQ", "NE", "GE", "GT", "LE", "LT"])?,
            ("vhlo", 4) => choice(from, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"])?,
            ("vhlo", 7) => choice(from, &["FFT", "IFFT", "RFFT", "IRFFT"])?,
            ("vhlo", 8 | 9) => {
                let Type::Scalar(dtype) = self.ty(from)? else { return Ok(UNREAD) };
                let bits = if dtype.size() == 1 { from.byte()?.into() } else { from.signed()? as u64 };
                match dtype {
                    _ if dtype.is_float() => Attribute::float(float_from_bits(bits, dtype), dtype),
                    _ => Attribute::Int(integer_from_bits(bits, dtype), dtype),
                }
            }
            ("vhlo", 15) => {
                let ty = self.ty(from)?;
                let Some((dtype, shape)) = ty.dtype().zip(ty.shape().and_then(PartialShape::to_shape)) else {
                    return Ok(UNREAD);
                };
                Attribute::Dense(self.tensor(dtype, &shape, from.blob()?)?.into())
            }
            ("vhlo", 16) => choice(from, &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])?,
            ("vhlo", 17) => Attribute::Type(self.ty(from)?),
            _ => UNREAD,
        })
    }

    fn dictionary(&mut self, from: &mut Reader) -> Result<Attribute> {
        let count = from.count()?;
        ensure!(
            count <= MAX_DICTIONARY_LEN,
            ResourceExhausted,
            "a dictionary has over {MAX_DICTIONARY_LEN} entries"
        );
        let nests = |inner: &Attributes| {
            inner.iter().any(|(_, value)| matches!(value, Attribute::Dictionary(_) | Attribute::Array(_)))
        };
        let mut entries = Attributes::default();
        for _ in 0..count {
            let (name, value) = (self.attribute(from)?, self.attribute(from)?);
            let value = match value {
                Attribute::Dictionary(inner) if nests(&inner) => UNREAD,
                Attribute::Array(items)
                    if items.iter().any(|item| matches!(item, Attribute::Dictionary(_))) =>
                {
                    UNREAD
                }
                value => value,
            };
            entries.set(name.as_str().ok_or_else(|| corrupt("an attribute has no name"))?, value);
        }
        Ok(Attribute::Dictionary(entries))
    }

    /// `data` has all elements or one. Booleans may be packed eight to a byte.
    fn tensor(&mut self, dtype: DType, shape: &[usize], data: &[u8]) -> Result<Tensor> {
        let count = element_count(shape)?;
        let is_packed = dtype == DType::Bool && data.len() == count.div_ceil(8) && data.len() != count;
        let flags;
        let data = if dtype == DType::Bool {
            flags = match is_packed {
                true => Vec::from_iter((0..count).map(|index| data[index / 8] >> (index % 8) & 1)),
                false => data.iter().map(|&byte| byte & 1).collect(),
            };
            &flags
        } else {
            data
        };
        if data.len() != dtype.size() || count == 1 {
            return Tensor::from_bytes(dtype, shape, data).map_err(|error| corrupt(error.message()));
        }
        self.splat_bytes = self.splat_bytes.saturating_add(count.saturating_mul(dtype.size()));
        ensure!(
            self.splat_bytes <= MAX_SPLAT_BYTES,
            ResourceExhausted,
            "splats expand to over the limit of 4 GiB"
        );
        splat(dtype, shape, data)
    }

    fn decode_type(&mut self, Entry { dialect, mut bytes }: Entry) -> Result<Type> {
        use DType::*;
        let (from, named) = (&mut bytes, |name| Type::Opaque(Name::new_static(name)));
        if dialect != "vhlo" {
            return Ok(Type::Opaque(format!("!{dialect}.unknown").into()));
        }
        let plain = |ty: Type| match ty {
            Type::Tensor(_) | Type::Function(_) => Err(corrupt("an element type is no scalar")),
            _ => Ok(ty),
        };
        Ok(match from.index()? {
            0 => Type::Scalar(Bool),
            1 => match self.ty(from)? {
                Type::Scalar(F32) => Type::Scalar(C64),
                Type::Scalar(F64) => Type::Scalar(C128),
                _ => named("complex"),
            },
            code @ 2..=5 => Type::Scalar([BF16, F16, F32, F64][code - 2]),
            8 => {
                let mut side = || {
                    from.list(|from| {
                        self.ty(from)
                            .map(|ty| if matches!(ty, Type::Function(_)) { named("function") } else { ty })
                    })
                };
                Type::Function(FunctionType { inputs: side()?, results: side()? }.into())
            }
            9 => Type::Scalar(I64),
            code @ 11..=14 => Type::Scalar([I8, I16, I32, I64][code - 11]),
            code @ 16..=19 => Type::Scalar([U8, U16, U32, U64][code - 16]),
            code @ (20 | 21) => {
                // An encoding holds only the bounds of dynamic sizes.
                if code == 21 {
                    from.index()?;
                }
                let dims = from.list(|from| Ok(from.signed()?.try_into().ok()))?;
                ensure!(dims.len() <= MAX_RANK, ResourceExhausted, "a rank is over the limit of {MAX_RANK}");
                Type::Tensor((plain(self.ty(from)?)?, dims.into_iter().collect()).into())
            }
            22 => named("!stablehlo.token"),
            23 => named("tuple<>"),
            25 => Type::Tensor((plain(self.ty(from)?)?, PartialShape::UNRANKED).into()),
            10 | 15 | 31 | 32 => named("an integer of under 8 bits"),
            6 | 7 | 27..=29 | 35..=40 => named("a float of under 16 bits"),
            code @ (24 | 30) => self.quantized(from, code == 30)?,
            code => Type::Opaque(format!("VHLO's type {code}").into()),
        })
    }

    /// It is kept as it would be spelled.
    fn quantized(&mut self, from: &mut Reader, has_axis: bool) -> Result<Type> {
        let sign = if from.index()? & 1 == 1 { 'i' } else { 'u' };
        let (Type::Scalar(storage), expressed @ Type::Scalar(_)) = (self.ty(from)?, self.ty(from)?) else {
            return Ok(Type::Opaque("a quantized type of under 8 bits".into()));
        };
        let pair = |(scale, zero): (i64, i64)| format!("{:e}:{zero}", f64::from_bits(scale as u64));
        let (low, high, parameters);
        if has_axis {
            let axis = from.index()?;
            (low, high) = (from.signed()?, from.signed()?);
            let pairs = from.list(Reader::signed)?.into_iter().zip(from.list(Reader::signed)?);
            parameters = format!(":{axis}, {{{}}}", Vec::from_iter(pairs.map(pair)).join(","));
        } else {
            parameters = format!(", {}", pair((from.signed()?, from.signed()?)));
            (low, high) = (from.signed()?, from.signed()?);
        }
        let bits = 8 * storage.size();
        Ok(Type::Opaque(format!("!quant.uniform<{sign}{bits}<{low}:{high}>:{expressed}{parameters}>").into()))
    }
}
