//! Parses types.

use std::sync::Arc;

use tensor::{DType, MAX_RANK, PartialShape, Result};

use super::Parser;
use crate::spelling::dtype_named;
use crate::{FunctionType, Type};

impl Parser<'_> {
    pub fn ty(&mut self) -> Result<Type> {
        if self.sees("(") {
            return Ok(Type::Function(self.function_type()?.into()));
        }
        if self.sees("!") {
            return if self.sees_alias() { self.expand_alias(Self::ty) } else { self.dialect_type() };
        }
        let word = self.peek_word();
        if !is_builtin_type(word) {
            return Err(self.expected("a type"));
        }
        self.advance(word.len());
        match word {
            "tensor" => self.nested(Self::tensor_type),
            "complex" | "memref" | "tuple" | "vector" if !self.sees("<") => Err(self.expected("'<'")),
            "complex" | "memref" | "tuple" | "vector" => {
                Ok(named_type(&(word.to_owned() + &self.group_text()?)))
            }
            _ => Ok(named_type(word)),
        }
    }

    pub fn sees_type(&self) -> bool {
        self.sees("(") || self.sees("!") || is_builtin_type(self.peek_word())
    }

    pub fn function_type(&mut self) -> Result<FunctionType> {
        self.nested(|p| {
            let inputs = p.delimited("()", Self::ty)?;
            p.expect("->")?;
            let results = if p.sees("(") { p.delimited("()", Self::ty)? } else { vec![p.ty()?] };
            Ok(FunctionType { inputs, results })
        })
    }

    pub fn colon_type(&mut self) -> Result<Type> {
        self.expect(":")?;
        self.ty()
    }

    fn dialect_type(&mut self) -> Result<Type> {
        let name = self.advance(self.peek_sigil_name().len());
        // TensorFlow reads any name that starts as a handle's does as that handle.
        let handle =
            ["!tf_type.resource", "!tf_type.variant"].into_iter().find(|stem| name.starts_with(stem));
        let name = handle.filter(|_| dtype_named(name).is_none()).unwrap_or(name);
        match dtype_named(name) {
            _ if !self.sees("<") => Ok(named_type(name)),
            Some((dtype @ (DType::Resource | DType::Variant), false)) => {
                let held = self.nested(|p| p.delimited("<>", Self::ty))?;
                Ok(if held.is_empty() { Type::Scalar(dtype) } else { Type::Handle(dtype, held.into()) })
            }
            _ => Ok(Type::Opaque((name.to_owned() + &self.group_text()?).into())),
        }
    }

    fn tensor_type(&mut self) -> Result<Type> {
        self.expect("<")?;
        let shape = self.shape(true)?;
        let start = self.at;
        let element = self.ty()?;
        if matches!(element, Type::Tensor(_) | Type::Function(_)) {
            return Err(self.error_at(start, format_args!("a tensor cannot hold {element}")));
        }
        let mut ty = Type::Tensor(Arc::new((element, shape)));
        if self.eat(",") {
            let plain = ty.to_string();
            ty = Type::Opaque(format!("{}, {}>", &plain[..plain.len() - 1], self.attribute()?).into());
        }
        self.expect(">")?;
        Ok(ty)
    }

    /// `*` or `?x4`. In a type, an `x` also follows the last dimension.
    pub(super) fn shape(&mut self, is_in_type: bool) -> Result<PartialShape> {
        if self.eat("*") {
            return if is_in_type { self.expect("x") } else { Ok(()) }.map(|()| PartialShape::UNRANKED);
        }
        let mut dims = Vec::new();
        while self.rest().starts_with(|first: char| first == '?' || first.is_ascii_digit()) {
            if dims.len() == MAX_RANK {
                return Err(self.over_limit(format_args!("the rank is over the limit of {MAX_RANK}")));
            }
            dims.push(if self.eat("?") { None } else { Some(self.count::<i64>()? as usize) });
            if is_in_type || !self.sees(">") {
                self.expect("x")?;
            }
        }
        Ok(dims.into_iter().collect())
    }
}

fn named_type(name: &str) -> Type {
    match dtype_named(name) {
        Some((dtype, false)) => Type::Scalar(dtype),
        Some((dtype, true)) => Type::Reference(dtype),
        None => Type::Opaque(name.into()),
    }
}

/// Besides the names, MLIR has integers of any width and small floats such as `f8E4M3FN`.
pub(super) fn is_builtin_type(word: &str) -> bool {
    let is_width = |rest: &str| rest.parse::<u32>().is_ok();
    matches!(word, "tensor" | "complex" | "memref" | "tuple" | "vector" | "index" | "none" | "bf16" | "tf32")
        || matches!(word, "f16" | "f32" | "f64" | "f80" | "f128")
        || ["i", "si", "ui"].iter().any(|prefix| word.strip_prefix(prefix).is_some_and(is_width))
        || ["f4E", "f6E", "f8E"].iter().any(|prefix| word.starts_with(prefix))
}
