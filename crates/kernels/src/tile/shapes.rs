//! The output's shape, and the grid that a call's tensors lie on.

use smallvec::SmallVec;
use tensor::{Result, Shape, Tensor};

use super::execute::Axis;
use super::{Kernel, MAX_INPUTS, Source};

impl Kernel {
    /// Fails if shapes do not broadcast, and names them.
    #[inline]
    pub fn output_shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        self.check_input_count(inputs.len())?;
        // Mostly one input has the shape that all broadcast to.
        let mut widest: &[usize] = &[];
        for (_, input) in inputs.iter().enumerate().filter(|(index, _)| self.used >> index & 1 == 1) {
            match input.shape() {
                shape if covers(widest, shape) => {}
                shape if covers(shape, widest) => widest = shape,
                _ => return self.broadcast_shape(inputs),
            }
        }
        if widest.len() > 5 {
            return self.broadcast_shape(inputs);
        }
        // Made in registers, since copying what was just stored piecemeal would stall.
        let reduced_axis = if self.ends_reduced(inputs) { widest.len().wrapping_sub(1) } else { usize::MAX };
        let size = |axis: usize| if axis == reduced_axis { 1 } else { *widest.get(axis).unwrap_or(&0) };
        Ok(Shape::from_buf_and_len([size(0), size(1), size(2), size(3), size(4)], widest.len()))
    }

    #[inline(never)]
    fn broadcast_shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        let mut shape = Shape::new();
        for (index, input) in inputs.iter().enumerate() {
            if self.used >> index & 1 == 1 && !broadcast(&mut shape, input.shape()) {
                return self.stepwise_shape(inputs);
            }
        }
        if self.ends_reduced(inputs)
            && let Some(last) = shape.last_mut()
        {
            *last = 1;
        }
        Ok(shape)
    }

    /// Whether the output has the shape of the first input, wherever all others broadcast to that.
    pub fn keeps_first_shape(&self) -> bool {
        self.unreduced & 1 == 1
    }

    /// Whether the output's last axis is 1, however long the inputs' rows are.
    #[inline]
    fn ends_reduced(&self, inputs: &[&Tensor]) -> bool {
        let is_wide = |(index, input): (usize, &&Tensor)| {
            self.unreduced >> index & 1 == 1 && input.shape().last().is_some_and(|&size| size != 1)
        };
        self.reduces && !inputs.iter().enumerate().any(is_wide)
    }

    /// Finds at least two axes, innermost first, merging neighbours along which the same tensors vary.
    /// Fails if the tensors do not lie on one grid.
    pub(super) fn find_axes(
        &self,
        inputs: &[Source],
        shape: &[usize],
        axes: &mut SmallVec<[Axis; 8]>,
    ) -> bool {
        let output_bit = 1 << inputs.len();
        let mut shapes: [&[usize]; MAX_INPUTS] = [&[]; MAX_INPUTS];
        for (index, input) in inputs.iter().enumerate().filter(|(index, _)| self.used >> index & 1 == 1) {
            shapes[index] = if let Source::Tensor(tensor) = input { tensor.shape() } else { shape };
            if shapes[index].len() > shape.len() {
                return false;
            }
        }
        for (depth, &size) in shape.iter().rev().enumerate() {
            let mut axis = Axis { size, varying: if size == 1 { 0 } else { output_bit } };
            for (index, own) in shapes[..inputs.len()].iter().enumerate() {
                let own_size = own.iter().nth_back(depth).copied().unwrap_or(1);
                if own_size != 1 {
                    // Rows that are reduced away may be longer than the output's.
                    let is_reduced = depth == 0 && size == 1 && self.unreduced >> index & 1 == 0;
                    if own_size != size && !(is_reduced && (axis.size == 1 || axis.size == own_size)) {
                        return false;
                    }
                    (axis.size, axis.varying) = (own_size, axis.varying | 1 << index);
                }
            }
            let may_merge = axes.len() > usize::from(self.reduces);
            match axes.last_mut() {
                None if self.reduces => axes.push(axis),
                _ if axis.size == 1 => {}
                Some(inner) if may_merge && inner.varying == axis.varying => inner.size *= axis.size,
                _ => axes.push(axis),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { size: 1, varying: 0 });
        }
        if axes.len() == 1 {
            axes.push(Axis { size: 1, varying: axes[0].varying | output_bit });
        }
        true
    }
}

/// Whether `other` broadcasts to `shape`.
#[inline]
fn covers(shape: &[usize], other: &[usize]) -> bool {
    other.len() <= shape.len()
        && shape.iter().rev().zip(other.iter().rev()).all(|(size, own)| own == size || *own == 1)
}

/// Broadcasts `shape` with `other`, and tells whether they are compatible.
#[inline]
pub fn broadcast(shape: &mut Shape, other: &[usize]) -> bool {
    let extra = other.len().saturating_sub(shape.len());
    for (size, &other) in shape.iter_mut().rev().zip(other.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return false;
        }
    }
    shape.insert_from_slice(0, &other[..extra]);
    true
}
