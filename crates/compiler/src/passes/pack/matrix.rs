//! The constant weights of a product that sums over one axis and gives one axis of columns.

use ir::Value;
use kernels::movement::{self, View};
use ops::families::contraction::Contract;
use ops::families::product::Packable;
use ops::{Builder, Target};
use tensor::{DType, Result, Tensor};

pub struct Weights {
    pub constant: Value,
    pub tensor: Tensor,
    pub depth: usize,
    pub columns: usize,
    /// Whether each column is contiguous.
    pub is_transposed: bool,
    pub input_rank: usize,
}

impl Weights {
    pub fn of(b: &Builder, product: &Contract, operands: &[Value]) -> Option<Self> {
        let tensor = b.fact(operands[1]).constant().filter(|weights| weights.dtype() == DType::F32)?.clone();
        let (linear, _) = product.packed(b.fact(operands[0]), tensor.shape())?;
        let (&[depth], &[columns]) = (&linear.depth[..], &linear.columns[..]) else { return None };
        let (is_transposed, input_rank) = (linear.order[0] == 1, linear.rows + 1);
        (!tensor.is_empty()).then_some(Self {
            constant: operands[1],
            tensor,
            depth,
            columns,
            is_transposed,
            input_rank,
        })
    }

    /// One column after the other, each times its scale. Weights that are so already are not copied.
    pub fn by_column(&self, scale: &[f32], Target { isa, threads }: Target) -> Result<Tensor> {
        let is_scaled = scale.iter().any(|&scale| scale != 1.0);
        if self.is_transposed && !is_scaled {
            return Ok(self.tensor.clone());
        }
        let (shape, dense) = ([self.columns, self.depth], [self.depth as isize, 1]);
        let strides = if self.is_transposed { dense } else { [1, self.columns as isize] };
        let [from, to] = [&strides, &dense].map(|strides| View { offset: 0, strides });
        let mut copy = Tensor::zeros(DType::F32, &shape)?;
        movement::copy(
            isa,
            threads,
            size_of::<f32>(),
            &shape,
            self.tensor.bytes(),
            from,
            copy.bytes_mut(),
            to,
        );
        for (column, scale) in
            copy.values_mut::<f32>()?.chunks_exact_mut(self.depth).zip(scale).filter(|_| is_scaled)
        {
            column.iter_mut().for_each(|weight| *weight *= scale);
        }
        Ok(copy)
    }

    /// The step of depth and the column of each weight, in the order of [`Self::tensor`].
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        let (shape, is_transposed) = (self.tensor.shape(), self.is_transposed);
        (0..shape[0])
            .flat_map(move |a| (0..shape[1]).map(move |b| if is_transposed { (b, a) } else { (a, b) }))
    }
}
