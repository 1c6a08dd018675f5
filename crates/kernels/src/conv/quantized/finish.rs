//! From sums to the result.

use std::ops::Range;

use bytemuck::cast;

use super::Input;
use super::coder::{Addition, Coder, Rounding};
use crate::Isa;
use crate::gemm::Epilogue;
use crate::gemm::integers::Integers;
use crate::gemm::output::{Output, Place, load};
use crate::isa::{Vectors, vectorized};

pub enum Target<'a> {
    /// The sums as they are.
    Sums(&'a mut [i32]),
    /// The epilogue's own bias is not used.
    Floats(&'a mut [f32], &'a Epilogue<'a>),
    Codes(&'a mut [u8], Rounding, Option<(Addition, &'a [u8])>),
}

impl Target<'_> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Sums(out) => out.len(),
            Self::Floats(out, _) => out.len(),
            Self::Codes(out, ..) => out.len(),
        }
    }
}

/// A [`Target`] of which each task writes its own part.
#[derive(Clone, Copy)]
enum Shared<'a> {
    Sums(Output<'a>),
    Floats(Output<'a>),
    Codes(Coder<'a>),
}

/// What makes values of the sums.
#[derive(Clone, Copy)]
pub(crate) struct Affine<'a> {
    input: Input<'a>,
    /// Empty if the sums have no zero point left in them.
    weight_sums: &'a [i32],
    scale: &'a [f32],
    bias: &'a [f32],
}

/// The same for a vector of channels in one image.
#[derive(Clone, Copy)]
pub(crate) struct Channels<S: Vectors> {
    /// What the zero point has added to each sum.
    excess: S::u32s,
    scale: S::f32s,
    bias: S::f32s,
}

impl Affine<'_> {
    #[inline(always)]
    pub fn channels<S: Vectors>(&self, simd: S, image: usize, column: usize, lanes: usize) -> Channels<S> {
        let zero = i32::from(self.input.zero_byte(image)) - Integers::BYTE_OFFSET;
        let scale = simd.splat_f32s(self.input.scaling(image).scale);
        assert!(lanes <= S::LANES && column + lanes <= self.scale.len());
        // SAFETY: There are as many biases as scales, and as many sums or none.
        unsafe {
            let weight_sums = match self.weight_sums {
                [] => simd.splat_f32s(0.0),
                sums => load(simd, sums.as_ptr().add(column).cast(), lanes),
            };
            Channels {
                excess: simd.mul_u32s(cast(weight_sums), simd.splat_u32s(zero as u32)),
                scale: simd.mul_f32s(load(simd, self.scale.as_ptr().add(column), lanes), scale),
                bias: load(simd, self.bias.as_ptr().add(column), lanes),
            }
        }
    }
}

impl<S: Vectors> Channels<S> {
    #[inline(always)]
    fn exact(&self, simd: S, sum: S::f32s) -> S::u32s {
        simd.sub_u32s(cast(sum), self.excess)
    }

    #[inline(always)]
    fn value(&self, simd: S, sum: S::f32s) -> S::f32s {
        simd.fma(simd.to_floats(self.exact(simd, sum)), self.scale, self.bias)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Finish<'a> {
    pub affine: Affine<'a>,
    image_pixels: usize,
    target: Shared<'a>,
}

impl<'a> Finish<'a> {
    pub(super) fn new(
        input: Input<'a>,
        image_pixels: usize,
        weight_sums: &'a [i32],
        [scale, bias]: [&'a [f32]; 2],
        target: Target<'a>,
    ) -> Self {
        let (columns, rows) = (scale.len(), target.len() / scale.len());
        assert!(bias.len() == columns && [0, columns].contains(&weight_sums.len()));
        let target = match target {
            Target::Sums(out) => Shared::Sums(Output::strided(bytemuck::cast_slice_mut(out), columns)),
            Target::Floats(out, epilogue) => Shared::Floats(Output::new(out, rows, columns, epilogue)),
            Target::Codes(out, rounding, addition) => {
                Shared::Codes(Coder::new(out, columns, rounding, addition))
            }
        };
        Self { affine: Affine { input, weight_sums, scale, bias }, image_pixels, target }
    }

    pub fn columns(&self) -> usize {
        self.affine.scale.len()
    }

    pub fn coding(&self) -> Option<Coding<'a>> {
        let Shared::Codes(coder) = self.target else { return None };
        (self.affine.input.scalings.len() == 1 && !coder.floors)
            .then_some(Coding { affine: self.affine, coder })
    }

    /// `sums` has room for whole vectors, and holds integers.
    ///
    /// # Safety
    /// The rows and columns must lie in the target, and no other thread may use them.
    pub unsafe fn block(
        &self,
        isa: Isa,
        sums: &[f32],
        stride: usize,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        assert!(
            rows.is_empty()
                || (rows.len() - 1) * stride + columns.len().next_multiple_of(isa.lanes()) <= sums.len()
        );
        let size = if self.affine.input.scalings.len() == 1 { usize::MAX / 2 } else { self.image_pixels };
        // SAFETY: As the caller promised, and as was just checked.
        unsafe {
            vectorized!(isa, simd => for image in rows.start / size..rows.end.div_ceil(size) {
                let own = rows.start.max(image * size)..rows.end.min((image + 1) * size);
                let (mut column, mut sums) = (columns.start, sums.as_ptr().add((own.start - rows.start) * stride));
                while column < columns.end {
                    let done = if columns.end - column >= 4 * simd.lanes() {
                        self.strip::<_, 4>(simd, (sums, stride), image, own.clone(), column, simd.lanes())
                    } else {
                        let lanes = simd.lanes().min(columns.end - column);
                        self.strip::<_, 1>(simd, (sums, stride), image, own.clone(), column, lanes)
                    };
                    (column, sums) = (column + done, sums.add(done));
                }
            });
            self.complete(rows, columns);
        }
    }

    /// With `V` vectors of channels in registers, each row takes only its own loads. Returns the columns that it did.
    #[inline(always)]
    unsafe fn strip<S: Vectors, const V: usize>(
        self,
        simd: S,
        (sums, stride): (*const f32, usize),
        image: usize,
        rows: Range<usize>,
        column: usize,
        last_lanes: usize,
    ) -> usize {
        let mut channels = [self.affine.channels(simd, image, column, last_lanes); V];
        for (vector, own) in channels.iter_mut().enumerate().skip(1) {
            *own = self.affine.channels(simd, image, column + vector * S::LANES, last_lanes);
        }
        for (index, row) in rows.enumerate() {
            let place = Place { offset: row * self.columns() + column, column, rows: 1, last_lanes };
            let mut own = [simd.splat_f32s(0.0); V];
            // SAFETY: The vectors lie in the sums, and the place in this task's part of the target.
            unsafe {
                for (vector, own) in own.iter_mut().enumerate() {
                    *own = load(simd, sums.add(index * stride + vector * S::LANES), S::LANES);
                }
                self.tile(simd, &channels, &place, [own]);
            }
        }
        V * last_lanes
    }

    /// # Safety
    /// As [`Self::block`].
    #[inline(always)]
    pub unsafe fn tile<S: Vectors, const R: usize, const V: usize>(
        &self,
        simd: S,
        channels: &[Channels<S>; V],
        place: &Place,
        mut sums: [[S::f32s; V]; R],
    ) {
        macro_rules! each {
            ($method:ident) => {{
                for row in &mut sums {
                    for (sum, channels) in row.iter_mut().zip(channels) {
                        *sum = cast(channels.$method(simd, *sum));
                    }
                }
                sums
            }};
        }
        // SAFETY: As the caller promised.
        unsafe {
            match &self.target {
                Shared::Sums(output) => output.write_biased(simd, place, each!(exact), false),
                Shared::Floats(output) => output.write_biased(simd, place, each!(value), true),
                Shared::Codes(coder) if coder.floors => coder.write(simd, place, each!(value), true),
                Shared::Codes(coder) => coder.write(simd, place, each!(value), false),
            }
        }
    }

    /// Hands floats that [`Self::tile`] wrote to the epilogue's hook.
    ///
    /// # Safety
    /// As [`Self::block`].
    pub unsafe fn complete(&self, rows: Range<usize>, columns: Range<usize>) {
        if let Shared::Floats(output) = &self.target {
            // SAFETY: As the caller promised.
            unsafe { output.finish(rows, columns) };
        }
    }
}

/// The usual [`Finish`], which is short enough to follow every shape of tile: the nearest codes, from one scaling for all images.
pub(crate) struct Coding<'a> {
    affine: Affine<'a>,
    coder: Coder<'a>,
}

impl Coding<'_> {
    #[inline(always)]
    pub fn prefetch<S: Vectors>(&self, simd: S, place: &Place) {
        self.coder.prefetch(simd, place);
    }

    /// # Safety
    /// As [`Finish::block`].
    #[inline(always)]
    pub unsafe fn write<S: Vectors, const R: usize, const V: usize>(
        &self,
        simd: S,
        place: &Place,
        mut sums: [[S::f32s; V]; R],
    ) {
        for vector in 0..V {
            let lanes = if vector + 1 == V { place.last_lanes } else { S::LANES };
            let channels = self.affine.channels(simd, 0, place.column + vector * S::LANES, lanes);
            for row in &mut sums {
                row[vector] = channels.value(simd, row[vector]);
            }
        }
        // SAFETY: As the caller promised.
        unsafe { self.coder.write(simd, place, sums, false) }
    }
}
