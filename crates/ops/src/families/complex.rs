//! Between complex numbers and their parts.

use kernels::movement::{self, View};
use runtime::{Frame, Kernel};
use tensor::{C64, C128, DType, Element, Result, bail, ensure};

use super::permute::Transpose;
use crate::framework::layout::{Strides, strides_of};
use crate::{Bind, Dim, Extent, Fact, Primitive};

op! {
    primitive tf.Complex(real: T, imag: T) -> (out: Tout);
    attrs { Tout: DType = DType::C64 }
}

impl Primitive for Complex {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(Dim::broadcast_shapes(operands[0].dims()?, operands[1].dims()?).ok()?)
    }

    fn bind(self, &Bind { isa, operand_types, .. }: &Bind) -> Result<Kernel> {
        let part_type = operand_types[0];
        ensure!(part_type_of(self.Tout) == Some(part_type), "{} cannot be made of {part_type}", self.Tout);
        Ok(Kernel::new(move |frame| {
            let shape = usize::broadcast_shapes(frame.input(0).shape(), frame.input(1).shape())?;
            let mut out = frame.allocate(self.Tout, &shape)?;
            let interleaved: Strides = strides_of(&shape).iter().map(|stride| 2 * stride).collect();
            for offset in (0..2).filter(|_| !shape.contains(&0)) {
                let part = frame.input(offset);
                let mut strides = Strides::from_elem(0, shape.len() - part.rank());
                let own = strides_of(part.shape()).into_iter().zip(part.shape());
                strides.extend(own.map(|(stride, &size)| if size == 1 { 0 } else { stride }));
                let (from, to) =
                    (View { offset: 0, strides: &strides }, View { offset, strides: &interleaved });
                movement::copy(
                    isa,
                    frame.threads,
                    part_type.size(),
                    &shape,
                    part.bytes(),
                    from,
                    out.bytes_mut(),
                    to,
                );
            }
            frame.finish(out)
        }))
    }
}

/// The type of a complex type's real and imaginary parts.
pub fn part_type_of(dtype: DType) -> Option<DType> {
    match dtype {
        DType::C64 => Some(DType::F32),
        DType::C128 => Some(DType::F64),
        _ => None,
    }
}

/// A kernel that fills each piece of its result from that piece of its operand.
fn piecewise<S: Element, T: Element>(fill: fn(&[S], &mut [T])) -> Kernel {
    Kernel::new(move |frame: &mut Frame| {
        let (values, mut out) =
            (frame.input(0).values::<S>()?, frame.allocate(T::DTYPE, frame.input(0).shape())?);
        frame.threads.for_each_chunk(out.values_mut()?, 64, values.len() / 2, |first, out| {
            fill(&values[first..][..out.len()], out);
        });
        frame.finish(out)
    })
}

fn each<S: Copy, T>(values: &[S], out: &mut [T], function: impl Fn(S) -> T) {
    out.iter_mut().zip(values).for_each(|(out, &value)| *out = function(value));
}

/// Takes the roots of the sums of squares, and falls back on `hypot` where those are out of range.
fn magnitudes(values: &[C64], out: &mut [f32]) {
    for (values, out) in values.chunks(256).zip(out.chunks_mut(256)) {
        let mut in_range = true;
        for (out, z) in out.iter_mut().zip(values) {
            let square = z.norm_sqr();
            in_range &= (f32::MIN_POSITIVE..=f32::MAX).contains(&square) | (z.re == 0.0) & (z.im == 0.0);
            *out = square.sqrt();
        }
        if !in_range {
            each(values, out, C64::norm);
        }
    }
}

macro_rules! parts {
    ($($name:ident($input:ident) -> $output:ident: $single:expr, $double:expr;)*) => {$(
        op! {
            primitive tf.$name($input: T) -> ($output: Tout);
            attrs { Tout: DType = DType::F32 }
        }

        impl Primitive for $name {
            fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
                results[0].set_shape(operands[0].dims()?.iter().copied())
            }

            fn bind(self, cx: &Bind) -> Result<Kernel> {
                match (cx.operand_types[0], self.Tout) {
                    (DType::C64, DType::F32) => Ok(piecewise::<C64, f32>($single)),
                    (DType::C128, DType::F64) => Ok(piecewise::<C128, f64>($double)),
                    (from, to) => bail!("{from} has no parts of {to}"),
                }
            }
        }
    )*};
}

parts! {
    Real(input) -> output: |z, out| each(z, out, |z| z.re), |z, out| each(z, out, |z| z.re);
    Imag(input) -> output: |z, out| each(z, out, |z| z.im), |z, out| each(z, out, |z| z.im);
    Angle(input) -> output: |z, out| each(z, out, C64::arg), |z, out| each(z, out, C128::arg);
    ComplexAbs(x) -> y: magnitudes, |z, out| each(z, out, C128::norm);
}

op! {
    primitive tf.Conj(input: T) -> (output: T);
}

impl Primitive for Conj {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        match cx.operand_types[0] {
            DType::C64 => Ok(piecewise(|z, out| each(z, out, |z: C64| z.conj()))),
            DType::C128 => Ok(piecewise(|z, out| each(z, out, |z: C128| z.conj()))),
            other => bail!(Unimplemented, "{other} has no conjugate"),
        }
    }
}

formulas! {
    ConjugateTranspose(x: T, perm: Tperm) -> (y: T) = |_, b| {
        let x = if b.dtype(x).is_complex() { b.op(Conj {}, &[x])? } else { x };
        b.op(Transpose {}, &[x, perm])
    };
}

family!(Complex, Real, Imag, Angle, ComplexAbs, Conj, ConjugateTranspose);
