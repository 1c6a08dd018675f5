//! The diagonals of matrices.
//!
//! Diagonal `k` is the main one moved `k` columns to the right. A band of several is stored from the highest
//! to the lowest, each padded to the length of the longest on the side that `align` leaves free.

use ir::Value;
use kernels::Isa;
use kernels::movement::View;
use runtime::{Frame, Kernel};
use tensor::{Result, Tensor, bail, ensure};

use crate::framework::layout;
use crate::framework::operand::{self, integer, integers, require_flat, require_rank};
use crate::{Bind, Builder, Dim, Dims, Extent, Fact, Primitive};

/// The alignment of the ops that have no such attribute.
const LEFT: &str = "LEFT_LEFT";

#[derive(Clone, Copy)]
struct Band {
    lower: i64,
    upper: i64,
}

fn split_matrices<D: Extent>(shape: &[D]) -> Result<(&[D], [D; 2])> {
    let Some((batch, &matrix)) = shape.split_last_chunk() else {
        bail!("the input must have rank 2 or more, got shape {shape:?}")
    };
    Ok((batch, matrix))
}

impl Band {
    fn of(k: &Tensor) -> Result<Self> {
        match integers(require_flat(k, "k")?)?[..] {
            [only] => Ok(Self { lower: only, upper: only }),
            [lower, upper] if lower <= upper => Ok(Self { lower, upper }),
            ref other => bail!("k must be one diagonal, or a lower and an upper one, got {other:?}"),
        }
    }

    fn count(self) -> usize {
        (self.upper - self.lower + 1) as usize
    }

    /// How many rows and columns come before the longest diagonal.
    fn inset(self) -> [usize; 2] {
        [(-self.upper).max(0) as usize, self.lower.max(0) as usize]
    }

    /// The shape of this band of the given matrices.
    fn stored_shape<D: Extent>(self, matrices: &[D]) -> Result<Dims<D>> {
        let (batch, [rows, columns]) = split_matrices(matrices)?;
        let longest = rows.combine(columns, |rows, columns| {
            for k in [self.lower, self.upper] {
                let exists = k == 0 || (-(rows as i64) < k && k < columns as i64);
                ensure!(exists, "a matrix of {rows} by {columns} has no diagonal {k}");
            }
            Ok((rows - self.inset()[0]).min(columns - self.inset()[1]))
        })?;
        let count = (self.count() > 1).then(|| D::of(self.count()));
        Ok(batch.iter().copied().chain(count).chain([longest]).collect())
    }

    /// The shape of the matrices that hold a stored band. A size of -1 is as small as it can be.
    fn matrices_shape<D: Extent>(self, stored: &[D], requested: [i64; 2]) -> Result<Dims<D>> {
        let (batch, longest) = match stored {
            [batch @ .., longest] if self.count() == 1 => (batch, *longest),
            [batch @ .., count, longest] if count.merge(D::of(self.count())).is_some() => (batch, *longest),
            _ => bail!("shape {stored:?} does not hold the diagonals {} to {}", self.lower, self.upper),
        };
        let size = |axis: usize| {
            longest.map(|longest| {
                let least = self.inset().map(|inset| inset + longest);
                let sizes = match requested {
                    [-1, -1] => [least[0].max(least[1]); 2],
                    _ => [0, 1].map(|at| usize::try_from(requested[at]).unwrap_or(least[at])),
                };
                let fits = (0..2).all(|at| requested[at] >= -1 && sizes[at] >= least[at]);
                ensure!(
                    fits && (sizes[0] == least[0] || sizes[1] == least[1]),
                    "the matrices must be at least {least:?}, and exactly so on one side, got {requested:?}"
                );
                Ok(sizes[axis])
            })
        };
        Ok(batch.iter().copied().chain([size(0)?, size(1)?]).collect())
    }

    /// Calls `copy` with each diagonal's shape over the batch, and its views in the matrices and the band.
    fn for_each(
        self,
        align: &str,
        matrices: &[usize],
        longest: usize,
        copy: &mut dyn FnMut(&[usize], View, View),
    ) {
        let (batch, &[rows, columns]) = matrices.split_last_chunk().expect("the shape was checked");
        if matrices.contains(&0) {
            return;
        }
        let in_matrices = [(rows * columns) as isize, columns as isize + 1];
        let in_band = [(self.count() * longest) as isize, 1];
        for k in self.lower.max(1 - rows as i64)..=self.upper.min(columns as i64 - 1) {
            let [row, column] = Self { lower: k, upper: k }.inset();
            let len = (rows - row).min(columns - column);
            let is_left = (k >= 0 && align.starts_with("LEFT")) || (k <= 0 && align.ends_with("LEFT"));
            let start = (self.upper - k) as usize * longest + if is_left { 0 } else { longest - len };
            let matrix = View { offset: row * columns + column, strides: &in_matrices };
            copy(&[usize::product(batch), len], matrix, View { offset: start, strides: &in_band });
        }
    }

    fn write(self, frame: &Frame, isa: Isa, align: &str, stored: &Tensor, out: &mut Tensor) {
        let (shape, longest) = (tensor::Shape::from_slice(out.shape()), stored.shape()[stored.rank() - 1]);
        self.for_each(align, &shape, longest, &mut |size, to, from| {
            layout::copy(frame, isa, size, stored, from, out, to)
        });
    }
}

fn check(align: &str, cx: &Bind) -> Result<()> {
    let is_known = matches!(align, "LEFT_LEFT" | "LEFT_RIGHT" | "RIGHT_LEFT" | "RIGHT_RIGHT");
    ensure!(is_known, "align cannot be {align:?}");
    require_plain(cx)
}

fn require_plain(cx: &Bind) -> Result<()> {
    ensure!(cx.operand_types[0].is_plain(), Unimplemented, "{} is not supported", cx.operand_types[0]);
    Ok(())
}

fn filled(frame: &Frame, isa: Isa, shape: &[usize], filler: &Tensor) -> Result<Tensor> {
    ensure!(filler.len() == 1, "padding_value must be a scalar, got shape {:?}", filler.shape());
    let mut out = frame.allocate(filler.dtype(), shape)?;
    let (repeated, flat) = (View { offset: 0, strides: &[0] }, View { offset: 0, strides: &[1] });
    layout::copy(frame, isa, &[out.len()], filler, repeated, &mut out, flat);
    Ok(out)
}

op! {
    primitive tf.MatrixDiagV3(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T)
        -> (output: T);
    attrs { align: String = "RIGHT_LEFT".into() }
}

impl Primitive for MatrixDiagV3 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let (band, requested) =
            (Band::of(operands[1].constant()?).ok()?, [operands[2].integer()?, operands[3].integer()?]);
        results[0].set_shape(band.matrices_shape(operands[0].dims()?, requested).ok()?)
    }

    fn bind(self, cx @ &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        check(&self.align, cx)?;
        Ok(Kernel::new(move |frame| {
            let (stored, band) = (frame.input(0), Band::of(frame.input(1))?);
            let size = |index| integer(require_rank(frame.input(index), 0, "each of num_rows and num_cols")?);
            let shape = band.matrices_shape(stored.shape(), [size(2)?, size(3)?])?;
            let mut out = filled(frame, isa, &shape, require_rank(frame.input(4), 0, "padding_value")?)?;
            band.write(frame, isa, &self.align, stored, &mut out);
            frame.finish(out)
        }))
    }
}

op! {
    primitive tf.MatrixDiagPartV3(input: T, k: int32, padding_value: T) -> (diagonal: T);
    attrs { align: String = "RIGHT_LEFT".into() }
}

impl Primitive for MatrixDiagPartV3 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(Band::of(operands[1].constant()?).ok()?.stored_shape(operands[0].dims()?).ok()?)
    }

    fn bind(self, cx @ &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        check(&self.align, cx)?;
        Ok(Kernel::new(move |frame| {
            let (x, band) = (frame.input(0), Band::of(frame.input(1))?);
            let shape = band.stored_shape(x.shape())?;
            let mut out = filled(frame, isa, &shape, frame.input(2))?;
            band.for_each(&self.align, x.shape(), shape[shape.len() - 1], &mut |size, from, to| {
                layout::copy(frame, isa, size, x, from, &mut out, to);
            });
            frame.finish(out)
        }))
    }
}

op! {
    primitive tf.MatrixSetDiagV3(input: T, diagonal: T, k: int32) -> (output: T);
    attrs { align: String = "RIGHT_LEFT".into() }
}

impl Primitive for MatrixSetDiagV3 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, cx @ &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        check(&self.align, cx)?;
        Ok(Kernel::new(move |frame| {
            let band = Band::of(frame.input(2))?;
            let (needed, given) = (band.stored_shape(frame.input(0).shape())?, frame.input(1).shape());
            ensure!(given == &needed[..], "diagonal must have shape {needed:?}, got {given:?}");
            let mut out = if frame.can_overwrite(0) { frame.take(0) } else { frame.input(0).duplicate()? };
            band.write(frame, isa, &self.align, frame.input(1), &mut out);
            frame.finish(out)
        }))
    }
}

/// The index of the main diagonal, and a zero to pad with.
fn main_diagonal(b: &mut Builder, like: Value) -> Result<[Value; 2]> {
    Ok([b.constant(Tensor::scalar(0_i32)), b.constant(operand::zero(b.dtype(like))?)])
}

formulas! {
    MatrixDiagV2(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> (output: T)
        = |_, b| b.op(MatrixDiagV3 { align: LEFT.into() }, &[diagonal, k, num_rows, num_cols, padding_value]);
    MatrixDiagPartV2(input: T, k: int32, padding_value: T) -> (diagonal: T)
        = |_, b| b.op(MatrixDiagPartV3 { align: LEFT.into() }, &[input, k, padding_value]);
    MatrixSetDiagV2(input: T, diagonal: T, k: int32) -> (output: T)
        = |_, b| b.op(MatrixSetDiagV3 { align: LEFT.into() }, &[input, diagonal, k]);
    MatrixDiag(diagonal: T) -> (output: T) = |_, b| {
        let ([k, zero], least) = (main_diagonal(b, diagonal)?, b.constant(Tensor::scalar(-1_i32)));
        b.op(MatrixDiagV2 {}, &[diagonal, k, least, least, zero])
    };
    MatrixDiagPart(input: T) -> (diagonal: T) = |_, b| {
        let [k, zero] = main_diagonal(b, input)?;
        b.op(MatrixDiagPartV2 {}, &[input, k, zero])
    };
    MatrixSetDiag(input: T, diagonal: T) -> (output: T) = |_, b| {
        let [k, _] = main_diagonal(b, input)?;
        b.op(MatrixSetDiagV2 {}, &[input, diagonal, k])
    };
}

op! {
    /// Has the axes of `diagonal` twice over.
    primitive tf.Diag(diagonal: T) -> (output: T);
}

impl Primitive for Diag {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.repeat(2))
    }

    fn bind(self, cx @ &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        require_plain(cx)?;
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            ensure!(x.rank() > 0, "diagonal cannot be a scalar");
            let mut out = Tensor::zeros(x.dtype(), &x.shape().repeat(2))?;
            let to = View { offset: 0, strides: &[x.len() as isize + 1] };
            layout::copy(frame, isa, &[x.len()], x, View { offset: 0, strides: &[1] }, &mut out, to);
            frame.finish(out)
        }))
    }
}

op! {
    primitive tf.DiagPart(input: T) -> (diagonal: T);
}

impl Primitive for DiagPart {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let dims: &[Dim] = operands[0].dims()?;
        results[0].set_shape(dims[..dims.len() / 2].to_vec())
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.take(0);
            let (shape, again) = x.shape().split_at(x.rank() / 2);
            ensure!(
                shape == again && x.rank() > 0,
                "shape {:?} does not have the same axes twice over",
                x.shape()
            );
            let len = usize::product(shape);
            let from = View { offset: 0, strides: &[len as isize + 1] };
            frame.finish(layout::select(frame, isa, x.clone(), &[len], from)?.reshape(shape)?)
        }))
    }
}

op! {
    /// Keeps so many diagonals below and above the main one. A negative number keeps all.
    primitive tf.MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> (band: T);
}

impl Primitive for MatrixBandPart {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        require_plain(cx)?;
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            let (_, [rows, columns]) = split_matrices(x.shape())?;
            let width = |index, name, limit: usize| {
                let count = integer(require_rank(frame.input(index), 0, name)?)?;
                ensure!(count <= limit as i64, "{name} must be at most {limit}, got {count}");
                Ok(usize::try_from(count).unwrap_or(limit))
            };
            let (below, above) = (width(1, "num_lower", rows)?, width(2, "num_upper", columns)?);
            let (mut out, size, x) = (frame.allocate(x.dtype(), x.shape())?, x.dtype().size(), x.bytes());
            let row_bytes = columns.saturating_mul(size).max(1);
            frame.threads.for_each_chunk(out.bytes_mut(), row_bytes, x.len() / 16, |first, chunk| {
                for (index, out) in (first / row_bytes..).zip(chunk.chunks_exact_mut(row_bytes)) {
                    let row = index % rows;
                    let [start, end] =
                        [row.saturating_sub(below), row + above + 1].map(|at| at.min(columns) * size);
                    out[..start].fill(0);
                    out[start..end].copy_from_slice(&x[index * row_bytes..][start..end]);
                    out[end..].fill(0);
                }
            });
            frame.finish(out)
        }))
    }
}

family! {
    MatrixDiag, MatrixDiagV2, MatrixDiagV3, MatrixDiagPart, MatrixDiagPartV2, MatrixDiagPartV3, MatrixSetDiag,
    MatrixSetDiagV2, MatrixSetDiagV3, Diag, DiagPart, MatrixBandPart,
}
