//! Parses attributes and locations.

use tensor::{DType, Result};

use super::Parser;
use super::types::is_builtin_type;
use crate::spelling::{float_from_bits, integer_from_bits, number_bits};
use crate::{Attribute, Attributes, Location, Name, Type};

impl Parser<'_> {
    pub fn attribute(&mut self) -> Result<Attribute> {
        let word = self.peek_word();
        Ok(match (self.rest().bytes().next(), word) {
            (Some(b'"'), _) => {
                let string = Attribute::string(self.string()?);
                if self.sees(":") { self.opaque_attribute(string.to_string())? } else { string }
            }
            (Some(b'-' | b'0'..=b'9'), _) => self.number()?,
            (Some(b'['), _) => Attribute::Array(self.nested(|p| p.delimited("[]", Self::attribute))?.into()),
            (Some(b'{'), _) => Attribute::Dictionary(self.attributes()?),
            (Some(b'@'), _) => self.symbol_reference()?,
            (Some(b'#'), _) if self.sees_alias() => self.expand_alias(Self::attribute)?,
            (Some(b'#'), _) => self.dialect_attribute()?,
            (Some(b'!' | b'('), _) => Attribute::Type(self.ty()?),
            (_, "true" | "false") => Attribute::Bool(self.literal()? == "true"),
            _ if self.eat_keyword("unit") => Attribute::Unit,
            _ if self.eat_keyword("dense") => self.nested(Self::dense)?,
            (_, "affine_map" | "affine_set" | "array" | "dense_resource" | "loc" | "sparse" | "strided") => {
                self.advance(word.len());
                if !self.sees("<") && !self.sees("(") {
                    return Err(self.expected(format_args!("the body of '{word}'")));
                }
                let text = word.to_owned() + &self.group_text()?;
                self.opaque_attribute(text)?
            }
            _ if is_builtin_type(word) => Attribute::Type(self.ty()?),
            _ => return Err(self.expected("an attribute")),
        })
    }

    /// `{a = 1, b}`, or nothing.
    pub fn attributes(&mut self) -> Result<Attributes> {
        self.attributes_beside(&Attributes::default())
    }

    /// As [`Self::attributes`], together with those that the op has already.
    pub fn attributes_beside(&mut self, known: &Attributes) -> Result<Attributes> {
        if !self.sees("{") {
            return Ok(known.clone());
        }
        let entry =
            |p: &mut Self| Ok((p.at, p.name()?, if p.eat("=") { p.attribute()? } else { Attribute::Unit }));
        let mut entries = self.nested(|p| p.delimited("{}", entry))?;
        entries.extend(known.iter().map(|(name, value)| (0, name.clone(), value.clone())));
        entries.sort_unstable_by(|a, b| (&a.1, a.0).cmp(&(&b.1, b.0)));
        if let Some([_, (start, name, _)]) = entries.windows(2).find(|pair| pair[0].1 == pair[1].1) {
            return Err(self.error_at(*start, format_args!("the attribute {name:?} is given twice")));
        }
        Ok(entries.into_iter().map(|(_, name, value)| (name, value)).collect())
    }

    /// As [`Self::attributes_beside`], after the keyword `attributes`, which tells them from a region.
    pub fn keyword_attributes(&mut self, known: &Attributes) -> Result<Attributes> {
        match self.eat_keyword("attributes") {
            true if !self.sees("{") => Err(self.expected("'{'")),
            true => self.attributes_beside(known),
            false => Ok(known.clone()),
        }
    }

    /// `@name`.
    pub fn symbol(&mut self) -> Result<Name> {
        self.expect("@")?;
        self.name()
    }

    fn symbol_reference(&mut self) -> Result<Attribute> {
        let mut path = vec![Attribute::Symbol(self.symbol()?)];
        while self.eat("::") {
            path.push(Attribute::Symbol(self.symbol()?));
        }
        if path.len() == 1 {
            return Ok(path.remove(0));
        }
        Ok(Attribute::Opaque(path.iter().map(Attribute::to_string).collect::<Vec<_>>().join("::").into()))
    }

    fn number(&mut self) -> Result<Attribute> {
        let (start, literal) = (self.at, self.literal()?);
        let default = if literal.contains('.') { DType::F64 } else { DType::I64 };
        let ty = if self.eat(":") { self.ty()? } else { Type::Scalar(default) };
        let Type::Scalar(dtype) = ty else {
            return Ok(Attribute::Opaque(format!("{literal} : {ty}").into()));
        };
        self.typed_number(start, literal, dtype)
    }

    /// A number or a boolean whose type the op settles.
    pub fn number_of(&mut self, dtype: DType) -> Result<Attribute> {
        let (start, literal) = (self.at, self.literal()?);
        self.typed_number(start, literal, dtype)
    }

    fn typed_number(&self, start: usize, literal: &str, dtype: DType) -> Result<Attribute> {
        let bits = self.bits(start, literal, dtype)?;
        Ok(match dtype {
            DType::Bool => Attribute::Bool(bits != 0),
            _ if dtype.is_float() => Attribute::float(float_from_bits(bits, dtype), dtype),
            _ => Attribute::Int(integer_from_bits(bits, dtype), dtype),
        })
    }

    pub(super) fn bits(&self, start: usize, literal: &str, dtype: DType) -> Result<u64> {
        let invalid = || self.error_at(start, format_args!("this is not a value of {}", Type::Scalar(dtype)));
        number_bits(literal, dtype).ok_or_else(invalid)
    }

    fn dialect_attribute(&mut self) -> Result<Attribute> {
        let name = self.advance(self.peek_sigil_name().len());
        let attribute = match name {
            "#tf_type.shape" => {
                self.expect("<")?;
                Attribute::Shape(self.shape(false)?)
            }
            "#tf_type.func" => {
                self.expect("<")?;
                let function = if self.sees("\"") { self.name()? } else { self.symbol()? };
                self.expect(",")?;
                Attribute::Func(function, self.attributes()?)
            }
            _ => {
                let body = if self.sees("<") { self.group_text()? } else { String::new() };
                return self.opaque_attribute(name.to_owned() + &body);
            }
        };
        self.expect(">")?;
        Ok(attribute)
    }

    /// Keeps `text` with the type that may follow it.
    pub(super) fn opaque_attribute(&mut self, text: String) -> Result<Attribute> {
        Ok(Attribute::Opaque(if self.eat(":") { format!("{text} : {}", self.ty()?) } else { text }.into()))
    }

    /// An optional `loc(...)`. It is `Unknown` unless it names graph nodes or places in files.
    pub fn location(&mut self) -> Result<Location> {
        self.location_of(None)
    }

    /// `op` is the op type that names belong to, and whether a name of it has been read.
    pub(super) fn location_of(&mut self, mut op: Option<(Name, bool)>) -> Result<Location> {
        let mut parts = Vec::new();
        if self.peek_word() == "loc" {
            self.location_parts(&mut op, &mut parts)?;
        }
        Ok(Location::fuse(&parts))
    }

    /// Upstream flattens fused locations and drops repeats, so a name belongs to the last `"Op:"` before it.
    fn location_parts(&mut self, op: &mut Option<(Name, bool)>, parts: &mut Vec<Location>) -> Result<()> {
        if self.sees("#") {
            self.expand_alias(|p| p.location_parts(op, parts))?;
        } else if self.eat_keyword("loc") {
            self.expect("(")?;
            self.nested(|p| p.location_parts(op, parts))?;
            self.expect(")")?;
        } else if self.eat_keyword("fused") {
            if self.sees("<") {
                self.skip_group()?;
            }
            self.nested(|p| p.delimited("[]", |p| p.location_parts(op, parts)))?;
        } else if self.eat_keyword("callsite") {
            self.expect("(")?;
            self.nested(|p| p.location_parts(op, parts))?;
            self.expect_keyword("at")?;
            while !self.eat(")") {
                self.skip_group()?;
            }
        } else if self.sees("\"") {
            let name = self.name()?;
            if self.eat(":") {
                parts.push(self.place_in(name)?);
                return Ok(());
            }
            if self.sees("(") {
                self.skip_group()?;
            }
            match (name.strip_suffix(':'), op) {
                // The first name after an op type is its node's, even if it ends in a colon.
                (None, Some((op, is_named))) | (_, Some((op, is_named @ false))) => {
                    *is_named = true;
                    parts.push(Location::Node { op: op.clone(), name });
                }
                (Some(op_type), op) => *op = Some((op_type.into(), false)),
                (None, None) => {}
            }
        } else if !self.eat_keyword("unknown") {
            return Err(self.expected("a location"));
        }
        Ok(())
    }

    /// `3`, `3:7`, or a range such as `3:7 to :9`, whose end is dropped.
    fn place_in(&mut self, file: Name) -> Result<Location> {
        let line = self.count()?;
        let column = if self.eat(":") { self.count()? } else { 0 };
        if self.eat_keyword("to") {
            self.advance(self.run(0, |byte| byte.is_ascii_digit() || byte == b':'));
        }
        Ok(Location::Text { file, line, column })
    }
}
