//! Fourier transforms over the last one, two or three axes.
#![expect(clippy::upper_case_acronyms, reason = "the names are TensorFlow's")]

use ir::Value;
use kernels::Isa;
use media::fourier::{Plan, Transform};
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Shape, Tensor, bail, ensure};

use super::Recent;
use crate::families::complex::part_type_of;
use crate::families::join::padded_with_zeros;
use crate::framework::layout;
use crate::framework::operand::sizes;
use crate::{Bind, Builder, Dim, Extent, Fact, Primitive, Values};

macro_rules! transforms {
    ($($axes:literal: $forward:ident, $inverse:ident, $real:ident, $real_inverse:ident;)*) => {formulas! {$(
        $forward(input: Tcomplex) -> (output: Tcomplex)
            = |_, b| transform(b, $axes, false, &[input], b.dtype(input));
        $inverse(input: Tcomplex) -> (output: Tcomplex)
            = |_, b| transform(b, $axes, true, &[input], b.dtype(input));
        $real(input: Treal, fft_length: int32) -> (output: Tcomplex) attrs { Tcomplex: DType = DType::C64 }
            = |op, b| transform(b, $axes, false, &[input, fft_length], op.Tcomplex);
        $real_inverse(input: Tcomplex, fft_length: int32) -> (output: Treal)
            attrs { Treal: DType = DType::F32 }
            = |op, b| transform(b, $axes, true, &[input, fft_length], op.Treal);
    )*}};
}

transforms! {
    1: FFT, IFFT, RFFT, IRFFT;
    2: FFT2D, IFFT2D, RFFT2D, IRFFT2D;
    3: FFT3D, IFFT3D, RFFT3D, IRFFT3D;
}

fn transform(b: &mut Builder, axes: usize, inverse: bool, operands: &[Value], dtype: DType) -> Result<Value> {
    b.op(Fourier { axes, inverse, dtype, pads: false }, operands)
}

op! {
    /// A real signal has one operand of `lengths`, to which the input is cropped. A complex one has none.
    primitive ff.Fourier(input: T, lengths: [int32; N]) -> (output: dtype);
    attrs {
        axes: usize,
        inverse: bool,
        dtype: DType,
        /// Whether a real signal that is too short along its last axis is padded with zeros, and not refused.
        pads: bool = false,
    }
}

impl Fourier {
    /// The sizes that a real transform reads and writes along its last axis.
    fn ends(&self, length: usize) -> [usize; 2] {
        if self.inverse { [length / 2 + 1, length] } else { [length, length.min(length / 2 + 1)] }
    }

    /// The signal, if the input only pads its rows with zeros to the transform's length.
    fn unpadded(&self, b: &Builder, operands: &[Value]) -> Option<Value> {
        let (&[x, lengths], 1, false) = (operands, self.axes, self.inverse) else { return None };
        let (signal, margins) = padded_with_zeros(b, x, b.fact(x).rank()?)?;
        let (&[0, after], outer) = margins.split_last()? else { return None };
        let own = b.fact(signal).dims()?.last()?.known().filter(|&own| own > 0)?;
        let is_whole = b.fact(lengths).integers()?[..] == [own.checked_add(after)? as i64];
        (is_whole && outer.iter().all(|&margin| margin == [0, 0])).then_some(signal)
    }

    fn run(&self, frame: &mut Frame, isa: Isa, plans: &Recent<Transform, Plan>) -> Result<()> {
        let (mut x, real) = (frame.take(0), frame.input_count() > 1);
        let Some(first) = x.rank().checked_sub(self.axes) else {
            bail!("the input must have rank {} or more, got shape {:?}", self.axes, x.shape())
        };
        let last = x.rank() - 1;
        let (mut read, mut shape) = (Shape::from_slice(x.shape()), Shape::from_slice(x.shape()));
        let mut length = shape[last];
        if real {
            let lengths = sizes(frame.input(1))?;
            ensure!(
                frame.input(1).shape() == [self.axes],
                "fft_length must have shape [{}], got {:?}",
                self.axes,
                frame.input(1)
            );
            read[first..].copy_from_slice(&lengths);
            shape[first..].copy_from_slice(&lengths);
            length = shape[last];
            [read[last], shape[last]] = self.ends(length);
            if self.pads && !self.inverse {
                read[last] = read[last].min(x.shape()[last]);
            }
            let suffices = x.shape().iter().zip(&read).all(|(&has, &needs)| has == 0 || has >= needs);
            ensure!(suffices, "fft_length {lengths:?} needs shape {read:?} or more, got {:?}", x.shape());
        }
        if x.is_empty() || shape.contains(&0) {
            return frame.finish(Tensor::zeros(self.dtype, &shape)?);
        }
        if x.shape()[..last] != read[..last] {
            x = layout::crop(frame, isa, x, &Shape::from_elem(0, last + 1), &read)?;
        }

        // Each axis in turn is moved to the end. The real one is transformed first, and inverted last.
        let double = matches!(self.dtype, DType::F64 | DType::C128);
        let batch: usize = shape[..first].iter().product();
        let rotated = |x: Tensor, size: usize| match self.axes {
            1 => Ok(x),
            _ => layout::permute(frame, isa, x.clone(), &[batch, x.len() / batch / size, size], &[0, 2, 1]),
        };
        let mut sizes = Shape::from_slice(&x.shape()[first..]);
        for step in 0..self.axes {
            if self.inverse {
                x = rotated(x, sizes[self.axes - 1])?;
                sizes.rotate_right(1);
            }
            let stride = sizes[self.axes - 1];
            let real = real && step == if self.inverse { self.axes - 1 } else { 0 };
            let (length, width, dtype) =
                if real { (length, shape[last], self.dtype) } else { (stride, stride, x.dtype()) };
            let plan = plans.get(Transform { length, inverse: self.inverse, real, double }, Plan::new);
            x = transform_rows(frame, &plan, x, [stride, width], dtype)?;
            sizes[self.axes - 1] = width;
            if !self.inverse {
                x = rotated(x, width)?;
                sizes.rotate_right(1);
            }
        }
        frame.finish(x.reshape(&shape)?)
    }
}

/// Turns each row of `stride` elements into one of `width`.
fn transform_rows(
    frame: &Frame,
    plan: &Plan,
    x: Tensor,
    [stride, width]: [usize; 2],
    dtype: DType,
) -> Result<Tensor> {
    let mut out = frame.allocate(dtype, &[x.len() / stride, width])?;
    let (row_bytes, nanos) = (width * dtype.size(), 2 * out.len());
    frame.threads.for_each_chunk(out.bytes_mut(), row_bytes, nanos, |first, rows| {
        plan.run(&x.bytes()[first / row_bytes * stride * x.dtype().size()..], stride, rows);
    });
    frame.release(x);
    Ok(out)
}

impl Primitive for Fourier {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let mut dims = operands[0].shape.clone()?;
        let first = dims.len().checked_sub(self.axes)?;
        if let Some(lengths) = operands.get(1) {
            let lengths = lengths.integers().unwrap_or_default();
            for (axis, dim) in dims[first..].iter_mut().enumerate() {
                let length = lengths.get(axis).and_then(|&length| usize::try_from(length).ok());
                let size =
                    length.map(|length| if axis + 1 == self.axes { self.ends(length)[1] } else { length });
                *dim = size.map_or(Dim::UNKNOWN, Dim::of);
            }
        }
        results[0].set_shape(dims)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let Some(signal) = self.unpadded(b, operands) else { return Ok(None) };
        b.op_results(Self { pads: true, ..*self }, &[signal, operands[1]]).map(Some)
    }

    fn bind(self, &Bind { isa, operand_types, .. }: &Bind) -> Result<Kernel> {
        let (from, to) = (operand_types[0], self.dtype);
        let agree = match (operand_types.len(), self.inverse) {
            (1, _) => from.is_complex() && from == to,
            (_, false) => part_type_of(to) == Some(from),
            (_, true) => part_type_of(from) == Some(to),
        };
        ensure!(agree && self.axes > 0, "a transform cannot take {from} to {to} over {} axes", self.axes);
        let plans = Recent::new();
        Ok(Kernel::new(move |frame| self.run(frame, isa, &plans)))
    }
}
