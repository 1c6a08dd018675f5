//! The cross product, as elementwise arithmetic on vectors whose elements are rotated.

use kernels::tile::Operation::{Mul, Sub};
use runtime::Kernel;
use tensor::{Result, ensure};

use crate::families::shape::Conform;
use crate::{Bind, Fact, Primitive};

op! {
    /// Makes each `[x, y, z]` along the last axis `[y, z, x]`.
    primitive ff.RotateVectors(vectors: T) -> (rotated: T);
}

impl Primitive for RotateVectors {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let (x, shape) = (frame.input(0), frame.input(0).shape());
            ensure!(x.rank() > 0, "expected vectors, got a scalar");
            ensure!(
                shape.ends_with(&[3]),
                FailedPrecondition,
                "vectors must have 3 elements, got shape {shape:?}"
            );
            let (mut out, size) = (frame.allocate_like(x, shape)?, x.dtype().size());
            if !x.is_empty() {
                let (from, to) = (x.bytes(), out.bytes_mut());
                to[..from.len() - size].copy_from_slice(&from[size..]);
                for (to, from) in to.chunks_mut(3 * size).zip(from.chunks(3 * size)) {
                    to[2 * size..].copy_from_slice(&from[..size]);
                }
            }
            frame.finish(out)
        }))
    }
}

formulas! {
    Cross(a: T, b: T) -> (product: T) = |_, builder| {
        let b = builder.op(Conform::same(), &[b, a])?;
        let (next_a, next_b) = (builder.op(RotateVectors {}, &[a])?, builder.op(RotateVectors {}, &[b])?);
        let terms = [builder.apply(Mul, &[a, next_b])?, builder.apply(Mul, &[next_a, b])?];
        let difference = builder.apply(Sub, &terms)?;
        builder.op(RotateVectors {}, &[difference])
    };
}
