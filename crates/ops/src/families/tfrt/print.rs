//! Prints values as TFRT's kernels do.

use ir::{Attribute, Type};
use serde::{Deserialize, Serialize};
use tensor::{Bool, DType, Result, Tensor};

use super::host_ops;
use crate::AttributeValue;
use crate::families::strings::format::{self, Notation};

/// How many elements TFRT shows of a tensor, and how many TensorFlow does.
const HOST_ELEMENTS: usize = 16;
const DEBUG_ELEMENTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Style {
    /// The elements alone: `1, 2`, or `2.500000e+00`.
    Plain,
    /// `2.500000`.
    Fixed,
    /// `DenseHostTensor dtype = i32, shape = [2], values = [1, 2]`.
    Host,
    /// `ScalarHostTensor dtype = i32, shape = [2], value = 1`.
    Filled,
    /// `RuntimeFallbackTensor dtype = int32, shape = [2], values = [1, 2]`.
    Delegated,
    /// `Tensor<type: int32 shape: [2] values: 1 2>`.
    Debug,
}

impl AttributeValue for Style {
    fn read(attribute: &Attribute) -> Option<Self> {
        let all = [Self::Plain, Self::Fixed, Self::Host, Self::Filled, Self::Delegated, Self::Debug];
        all.into_iter().find(|style| style.write() == *attribute)
    }

    fn write(&self) -> Attribute {
        Attribute::string(format!("{self:?}"))
    }
}

host_ops! {
    /// Prints its operands one after the other, each in its style. A poison shows its error.
    PrintLine(parts: [T]) -> () Write attrs { styles: Vec<Style> } = |op, host, frame| {
        let mut text = Vec::new();
        for (x, &style) in frame.inputs(0..frame.input_count()).into_iter().zip(&op.styles) {
            match runtime::poison_of(x) {
                Some(error) => text.extend(format!("<<error: {}>>", host.cause(error)).bytes()),
                None => Shown { x, style, text: &mut text }.whole()?,
            }
        }
        host.print(&text);
        Ok(())
    };
}

struct Shown<'a> {
    x: &'a Tensor,
    style: Style,
    text: &'a mut Vec<u8>,
}

impl Shown<'_> {
    fn put(&mut self, text: &str) -> &mut Self {
        self.text.extend(text.bytes());
        self
    }

    fn whole(&mut self) -> Result<()> {
        let (dtype, shape, len) = (self.x.dtype(), self.x.shape(), self.x.len());
        let head = match self.style {
            Style::Plain | Style::Fixed => return self.list(len),
            Style::Debug => return self.debug(),
            Style::Filled => {
                let head =
                    format!("ScalarHostTensor dtype = {}, shape = {shape:?}, value = ", tfrt_name(dtype));
                return self.put(&head).list(len.min(1));
            }
            Style::Host if dtype == DType::String => "StringHostTensor".into(),
            Style::Host => format!("DenseHostTensor dtype = {},", tfrt_name(dtype)),
            Style::Delegated => format!("RuntimeFallbackTensor dtype = {},", tensorflow_name(dtype)),
        };
        self.put(&format!("{head} shape = {shape:?}, values = [")).list(len.min(HOST_ELEMENTS))?;
        self.put(if len > HOST_ELEMENTS { ", ... ]" } else { "]" });
        Ok(())
    }

    fn list(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|index| self.put(if index == 0 { "" } else { ", " }).element(index))
    }

    fn debug(&mut self) -> Result<()> {
        let (name, shape) =
            (tensorflow_name(self.x.dtype()), format!("{:?}", self.x.shape()).replace(' ', ""));
        self.put(&format!("Tensor<type: {name} shape: {shape} values: "));
        if !self.x.is_empty() {
            self.debug_block(0, &mut 0)?;
        }
        self.put(if self.x.len() > DEBUG_ELEMENTS { "...>" } else { ">" });
        Ok(())
    }

    /// The slice that starts with element `next` and spans the axes from `axis` on.
    fn debug_block(&mut self, axis: usize, next: &mut usize) -> Result<()> {
        let is_row = axis + 1 >= self.x.rank();
        for position in 0..self.x.shape().get(axis).copied().unwrap_or(1) {
            if *next == DEBUG_ELEMENTS {
                self.put(if is_row && axis > 0 { "..." } else { "" });
                break;
            } else if is_row {
                self.put(if position == 0 { "" } else { " " }).element(*next)?;
                *next += 1;
            } else {
                self.put("[").debug_block(axis + 1, next)?;
                self.put("]");
            }
        }
        Ok(())
    }

    fn element(&mut self, index: usize) -> Result<()> {
        let x = self.x;
        let bits = || u16::from_ne_bytes([x.bytes()[2 * index], x.bytes()[2 * index + 1]]);
        match (x.dtype(), self.style) {
            (DType::Bool, _) => self.text.push(b'0' + u8::from(x.values::<Bool>()?[index].get())),
            (DType::String, style) => {
                let quote = if matches!(style, Style::Host | Style::Delegated) { "\"" } else { "" };
                self.put(quote).text.extend(x.indexed_strings()?.get(index));
                self.put(quote);
            }
            (DType::Variant | DType::Resource, _) => _ = self.put("?"),
            (DType::F16, Style::Host | Style::Filled) => _ = self.put(&format!("fp16({})", bits())),
            (DType::BF16, Style::Host | Style::Filled) => _ = self.put(&format!("bf16({})", bits())),
            (_, Style::Fixed) => format::element(x, index, Notation::Fixed, self.text)?,
            (_, Style::Debug) => format::element(x, index, Notation::Shortest, self.text)?,
            _ => format::element(x, index, Notation::Scientific, self.text)?,
        }
        Ok(())
    }
}

fn tfrt_name(dtype: DType) -> String {
    match dtype {
        _ if dtype.is_integer() || dtype.is_float() || dtype == DType::Bool => {
            Type::Scalar(dtype).to_string().replace("ui", "u")
        }
        _ => dtype.name().into(),
    }
}

fn tensorflow_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "half",
        DType::F32 => "float",
        DType::F64 => "double",
        _ => dtype.name(),
    }
}
