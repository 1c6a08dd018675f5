//! Ops that print values.

use std::fmt::Write;

use num_traits::AsPrimitive;
use runtime::Kernel;
use tensor::{Bool, C64, C128, DType, Result, Tensor, bail, dispatch, ensure};

use super::column::{Text, append, build, make_room, same_shape, until_nul};
use crate::{Bind, Fact, Primitive};

/// The greatest width and precision.
const MAX_DIGITS: i64 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    Fixed,
    Scientific,
    Shortest,
}

/// A conversion of C's `printf`, with at most one flag.
#[derive(Clone, Copy)]
struct Conversion {
    flag: Option<u8>,
    width: usize,
    precision: usize,
    notation: Notation,
}

/// Text on the stack, for all but the longest numbers.
#[derive(Default)]
struct Digits(smallvec::SmallVec<[u8; 64]>);

impl Write for Digits {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

impl Digits {
    fn of(arguments: std::fmt::Arguments) -> Self {
        let mut digits = Self::default();
        _ = digits.write_fmt(arguments);
        digits
    }

    /// The mantissa and the exponent.
    fn scientific(value: f64, decimals: usize) -> (Self, i32) {
        let mut digits = Self::of(format_args!("{value:.decimals$e}"));
        let end = digits.0.iter().rposition(|&byte| byte == b'e').unwrap_or_default();
        let exponent = String::from_utf8_lossy(&digits.0[end + 1..]).parse().unwrap_or_default();
        digits.0.truncate(end);
        (digits, exponent)
    }
}

impl Conversion {
    fn sign(self, is_negative: bool) -> Option<u8> {
        if is_negative { Some(b'-') } else { self.flag.filter(|flag| b"+ ".contains(flag)) }
    }

    fn pad(self, sign: Option<u8>, body: &[u8], is_number: bool, text: &mut Vec<u8>) {
        let missing = self.width.saturating_sub(body.len() + usize::from(sign.is_some()));
        let [before, zeros, after] = match self.flag {
            Some(b'-') => [0, 0, missing],
            Some(b'0') if is_number => [0, missing, 0],
            _ => [missing, 0, 0],
        };
        text.resize(text.len() + before, b' ');
        text.extend(sign);
        text.resize(text.len() + zeros, b'0');
        text.extend_from_slice(body);
        text.resize(text.len() + after, b' ');
    }

    fn integer(self, value: i128, is_signed: bool, text: &mut Vec<u8>) {
        let sign = self.sign(value < 0).filter(|_| is_signed);
        self.pad(sign, itoa::Buffer::new().format(value.unsigned_abs() as u64).as_bytes(), true, text);
    }

    fn float(self, value: f64, text: &mut Vec<u8>) {
        let (sign, value) = (self.sign(value.is_sign_negative()), value.abs());
        if !value.is_finite() {
            return self.pad(sign, if value.is_nan() { b"nan" } else { b"inf" }, false, text);
        }
        let fixed = |decimals: usize| (Digits::of(format_args!("{value:.decimals$}")), None);
        let (mut digits, exponent) = match self.notation {
            Notation::Fixed => fixed(self.precision),
            notation => {
                let is_shortest = notation == Notation::Shortest;
                let decimals = self.precision.saturating_sub(is_shortest.into());
                match Digits::scientific(value, decimals) {
                    (_, exponent) if is_shortest && (-4..=decimals as i32).contains(&exponent) => {
                        fixed((decimals as i32 - exponent) as usize)
                    }
                    (mantissa, exponent) => (mantissa, Some(exponent)),
                }
            }
        };
        match (self.flag == Some(b'#'), digits.0.contains(&b'.')) {
            (true, false) => digits.0.push(b'.'),
            (false, true) if self.notation == Notation::Shortest => {
                let last = digits.0.iter().rposition(|&digit| digit != b'0').unwrap_or_default();
                digits.0.truncate(last + usize::from(digits.0[last] != b'.'));
            }
            _ => {}
        }
        if let Some(exponent) = exponent {
            _ = write!(digits, "e{exponent:+03}");
        }
        self.pad(sign, &digits.0, true, text);
    }

    fn complex(self, real: f64, imaginary: f64, text: &mut Vec<u8>) {
        for (opening, part) in [(b'(', real), (b',', imaginary)] {
            text.push(opening);
            self.float(part, text);
        }
        text.push(b')');
    }

    fn element(self, x: &Tensor, index: usize, text: &mut Vec<u8>) -> Result<()> {
        match x.dtype() {
            DType::String => self.pad(None, until_nul(x.indexed_strings()?.get(index)), false, text),
            DType::Bool if x.values::<Bool>()?[index].get() => text.extend_from_slice(b"true"),
            DType::Bool => text.extend_from_slice(b"false"),
            DType::C64 => {
                let value = x.values::<C64>()?[index];
                self.complex(value.re.into(), value.im.into(), text);
            }
            DType::C128 => {
                let value = x.values::<C128>()?[index];
                self.complex(value.re, value.im, text);
            }
            dtype if dtype.is_float() => self.float(float_at(x, index)?, text),
            dtype => self.integer(integer_at(x, index)?, dtype.is_signed_integer(), text),
        }
        Ok(())
    }
}

/// An element as `printf` shows it by default.
pub fn element(x: &Tensor, index: usize, notation: Notation, text: &mut Vec<u8>) -> Result<()> {
    Conversion { flag: None, width: 0, precision: 6, notation }.element(x, index, text)
}

fn float_at(x: &Tensor, index: usize) -> Result<f64> {
    dispatch!(x.dtype(), floats, T => Ok(x.values::<T>()?[index].as_()), _ => bail!("expected floats"))
}

fn integer_at(x: &Tensor, index: usize) -> Result<i128> {
    dispatch!(x.dtype().storage(), integers,
        T => Ok(x.values::<T>()?[index].into()),
        _ => bail!(Unimplemented, "{} values cannot be printed", x.dtype()))
}

op! {
    /// C's `printf`, with `fill` as its flag.
    primitive tf.AsString(input: T) -> (output: string);
    attrs {
        precision: i64 = -1,
        scientific: bool = false,
        shortest: bool = false,
        width: i64 = -1,
        fill: String = String::new(),
    }
}

impl Primitive for AsString {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let Self { precision, scientific, shortest, width, fill } = self;
        let dtype = cx.operand_types[0];
        ensure!(
            !(dtype.is_integer() || dtype == DType::Bool) || !(scientific || shortest || precision >= 0),
            "precision, scientific and shortest do not apply to {dtype}"
        );
        ensure!(!(scientific && shortest), "scientific and shortest exclude each other");
        ensure!(fill.len() <= 1 && " +-0#".contains(&fill), "fill must be one of \" +-0#\", got {fill:?}");
        ensure!(
            width.max(precision) <= MAX_DIGITS,
            ResourceExhausted,
            "width {width} or precision {precision} is over the limit of {MAX_DIGITS}"
        );
        if dtype == DType::String && width <= 0 {
            return Ok(Kernel::new(|frame| frame.finish(frame.input(0).clone())));
        }
        let conversion = Conversion {
            flag: fill.bytes().next(),
            width: width.try_into().unwrap_or(0),
            precision: precision.try_into().unwrap_or(6),
            notation: match (scientific, shortest) {
                (true, _) => Notation::Scientific,
                (_, true) => Notation::Shortest,
                _ => Notation::Fixed,
            },
        };
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            let nanos = if dtype.is_float() { 100 * x.len() } else { 0 };
            frame.finish(build(frame, x.shape(), nanos, |index, text| match usize::try_from(precision) {
                Ok(most) if dtype == DType::String => {
                    let string = until_nul(x.indexed_strings()?.get(index));
                    conversion.pad(None, &string[..most.min(string.len())], false, text);
                    Ok(())
                }
                _ if dtype == DType::Variant => {
                    let value = x.clone().subrange(index, &[])?.object::<i32>().copied();
                    let Ok(value) = value else {
                        bail!(Unimplemented, "only variants of integers can be text")
                    };
                    text.extend(format!("Variant<type: int value: {value}>").bytes());
                    Ok(())
                }
                _ => conversion.element(x, index, text),
            })?)
        }))
    }
}

/// An element as TensorFlow's summaries show it.
fn summarize_element(x: &Tensor, index: usize, text: &mut Vec<u8>) -> Result<()> {
    let shortest = |precision| Conversion { flag: None, width: 0, precision, notation: Notation::Shortest };
    match x.dtype() {
        DType::Bool => text.push(b'0' + u8::from(x.values::<Bool>()?[index].get())),
        DType::String => {
            let string = x.indexed_strings()?.get(index);
            // An escaped byte takes up to four.
            make_room(text, 4 * string.len())?;
            text.push(b'"');
            for &byte in string {
                match byte {
                    b'\n' | b'\r' | b'\t' | b'"' | b'\'' | b'\\' => text.extend(byte.escape_ascii()),
                    _ if byte.is_ascii_control() => text.extend(Digits::of(format_args!("\\{byte:03o}")).0),
                    _ => text.push(byte),
                }
            }
            text.push(b'"');
        }
        dtype if dtype.is_float() => {
            let (value, start, is_double) = (float_at(x, index)?, text.len(), dtype == DType::F64);
            shortest(if is_double { 15 } else { 6 }).float(value, text);
            let short = String::from_utf8_lossy(&text[start..]);
            if if is_double { short.parse() != Ok(value) } else { short.parse() != Ok(value as f32) } {
                text.truncate(start);
                shortest(if is_double { 17 } else { 9 }).float(value, text);
            }
        }
        _ => text.extend_from_slice(itoa::Buffer::new().format(integer_at(x, index)?).as_bytes()),
    }
    Ok(())
}

/// Prints the block of `x` that starts at the flat index `first` and has the axes from `axis` on.
fn summarize_block(x: &Tensor, axis: usize, first: usize, ends: usize, text: &mut Vec<u8>) -> Result<()> {
    let Some((&size, inner)) = x.shape()[axis..].split_first() else {
        return summarize_element(x, first, text);
    };
    let gap = if inner.is_empty() { " ".into() } else { "\n".repeat(inner.len()) + &" ".repeat(axis + 1) };
    let head = (0..size.min(ends)).map(Some);
    let tail = (size.saturating_sub(ends).max(ends)..size).map(Some);
    text.push(b'[');
    for row in head.chain((size > 2 * ends).then_some(None)).chain(tail) {
        if row != Some(0) {
            append(text, gap.as_bytes())?;
        }
        match row {
            Some(row) => {
                summarize_block(x, axis + 1, first + row * inner.iter().product::<usize>(), ends, text)?
            }
            None => text.extend_from_slice(b"..."),
        }
    }
    text.push(b']');
    Ok(())
}

/// Prints a tensor as NumPy would, with `ends` entries at either end of each axis, or all if it is negative.
fn summarize(x: &Tensor, ends: i64, text: &mut Vec<u8>) -> Result<()> {
    let ends = usize::try_from(ends).unwrap_or(usize::MAX).min(x.len());
    let more = if ends < x.len() { "..." } else { "" };
    if x.dtype().is_complex() || x.dtype() == DType::QI32 {
        let marks = "? ".repeat(ends);
        let (open, close) = if x.rank() > 0 { ("[", "]") } else { ("", "") };
        text.extend([open, marks.trim_end(), more, close].concat().bytes());
    } else if x.rank() == 0 && ends == 0 && x.dtype() != DType::Bool {
        text.extend(more.bytes());
    } else if x.dtype() != DType::Bool || ends > 0 {
        summarize_block(x, 0, 0, ends, text)?;
    }
    Ok(())
}

op! {
    /// Puts a summary of each operand in the place of a placeholder.
    primitive tf.StringFormat(inputs: [T]) -> (output: string);
    attrs { template: Text = Text("%s".into()), placeholder: Text = Text("%s".into()), summarize: i64 = 3 }
}

impl Primitive for StringFormat {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        ensure!(!self.placeholder.is_empty(), "the placeholder is empty");
        let places = Vec::from_iter(memchr::memmem::find_iter(&self.template, &*self.placeholder));
        let (count, given) = (places.len(), cx.operand_types.len());
        ensure!(count == given, "the template has {count} placeholders for {given} inputs");
        Ok(Kernel::new(move |frame| {
            let (mut text, mut start) = (Vec::new(), 0);
            for (index, &place) in places.iter().enumerate() {
                text.extend_from_slice(&self.template[start..place]);
                summarize(frame.input(index), self.summarize, &mut text)?;
                start = place + self.placeholder.len();
            }
            text.extend_from_slice(&self.template[start..]);
            frame.finish(Tensor::from_strings(&[], [text])?)
        }))
    }
}
