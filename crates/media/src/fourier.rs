//! Discrete Fourier transforms of rows.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use realfft::RealFftPlanner;
use rustfft::num_complex::Complex;
use rustfft::{FftDirection, FftNum, FftPlanner};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transform {
    /// The length of the signal, which is positive.
    pub length: usize,
    /// An inverse divides by the length.
    pub inverse: bool,
    /// Whether the signal is real, so that its spectrum has only `length / 2 + 1` bins.
    pub real: bool,
    /// Whether the numbers are `f64` rather than `f32`.
    pub double: bool,
}

/// A transform with its tables.
pub struct Plan(Box<Run>);

type Run = dyn Fn(&[u8], usize, &mut [u8]) + Send + Sync;

impl Plan {
    pub fn new(transform: Transform) -> Self {
        Self(if transform.double { plan::<f64>(transform) } else { plan::<f32>(transform) })
    }

    /// Fills the rows of `out` from the starts of those of `input`, which are `stride` elements long. A real signal that is
    /// too short is padded with zeros.
    ///
    /// # Panics
    /// If the bytes are not aligned for their numbers, or other rows of `input` are too short.
    pub fn run(&self, input: &[u8], stride: usize, out: &mut [u8]) {
        (self.0)(input, stride, out);
    }
}

fn plan<T: FftNum + Pod>(Transform { length, inverse, real, .. }: Transform) -> Box<Run> {
    let scale = T::from_f64((length as f64).recip()).expect("a float");
    let bins = length / 2 + 1;
    match (real, inverse) {
        (false, _) => {
            let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
            let fft = FftPlanner::<T>::new().plan_fft(length, direction);
            Box::new(move |input, stride, out| {
                let mut scratch = vec![Complex::from(T::zero()); fft.get_inplace_scratch_len()];
                for (source, row) in rows::<Complex<T>, Complex<T>>(input, stride, out, length) {
                    row.copy_from_slice(&source[..length]);
                    fft.process_with_scratch(row, &mut scratch);
                    if inverse {
                        row.iter_mut().for_each(|value| *value = *value * scale);
                    }
                }
            })
        }
        (true, false) => {
            let fft = RealFftPlanner::<T>::new().plan_fft_forward(length);
            Box::new(move |input, stride, out| {
                let (mut signal, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
                for (source, row) in rows::<T, Complex<T>>(input, stride, out, bins) {
                    let (given, padding) = signal.split_at_mut(length.min(stride));
                    given.copy_from_slice(&source[..given.len()]);
                    padding.fill(T::zero());
                    fft.process_with_scratch(&mut signal, row, &mut scratch).expect("the planned lengths");
                }
            })
        }
        (true, true) => {
            let fft = RealFftPlanner::<T>::new().plan_fft_inverse(length);
            Box::new(move |input, stride, out| {
                let (mut spectrum, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
                for (source, row) in rows::<Complex<T>, T>(input, stride, out, length) {
                    spectrum.iter_mut().zip(source).for_each(|(bin, &source)| *bin = source * scale);
                    // A real signal has no imaginary part in the bins that are their own mirror images.
                    spectrum[0].im = T::zero();
                    if length % 2 == 0 {
                        spectrum[bins - 1].im = T::zero();
                    }
                    fft.process_with_scratch(&mut spectrum, row, &mut scratch).expect("the planned lengths");
                }
            })
        }
    }
}

fn rows<'a, S: Pod, T: Pod>(
    input: &'a [u8],
    stride: usize,
    out: &'a mut [u8],
    width: usize,
) -> impl Iterator<Item = (&'a [S], &'a mut [T])> {
    cast_slice(input).chunks_exact(stride).zip(cast_slice_mut(out).chunks_exact_mut(width))
}
