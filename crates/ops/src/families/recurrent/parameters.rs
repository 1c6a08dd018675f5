//! The one vector that holds all the parameters of a cuDNN network.
//!
//! A cell is one direction of one layer. First come the matrices of each cell: one for each gate on the
//! input, then one for each on the state, all with a row for each unit. The biases follow in the same order.
//!
//! cuDNN does not promise this layout. Keras relies on it for one cell, and `jax.experimental.rnn` for many.

use ir::Value;
use kernels::tile::Operation as To;
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, bail, ensure};

use super::{concat, multiply_add, reshape};
use crate::families::check::Assert;
use crate::families::join::Pack;
use crate::families::shape::Size;
use crate::families::slice::Slice;
use crate::{Builder, Composite, Values};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell {
    /// Its gates are input, forget, candidate and output.
    Lstm,
    /// Its gates are reset, update and candidate.
    Gru,
    Relu,
    Tanh,
}

/// What the attributes tell of a network.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub cell: Cell,
    pub directions: usize,
}

impl Kind {
    pub fn new(rnn_mode: &str, input_mode: &str, direction: &str, num_proj: i64) -> Result<Self> {
        let cell = match rnn_mode {
            "lstm" => Cell::Lstm,
            "gru" => Cell::Gru,
            "rnn_relu" => Cell::Relu,
            "rnn_tanh" => Cell::Tanh,
            other => bail!("rnn_mode cannot be {other:?}"),
        };
        let directions = match direction {
            "unidirectional" => 1,
            "bidirectional" => 2,
            other => bail!("direction cannot be {other:?}"),
        };
        ensure!(input_mode == "linear_input", Unimplemented, "input_mode {input_mode:?} is not supported");
        ensure!(num_proj == 0, Unimplemented, "num_proj = {num_proj} is not supported");
        Ok(Self { cell, directions })
    }

    pub fn gates(self) -> usize {
        match self.cell {
            Cell::Lstm => 4,
            Cell::Gru => 3,
            Cell::Relu | Cell::Tanh => 1,
        }
    }
}

/// Declares ops that have cuDNN's attributes, with any others in braces.
macro_rules! cudnn_ops {
    ($($name:ident $inputs:tt -> $outputs:tt {$($attrs:tt)*} hints {$($hint:ident)*}
        = |$op:ident, $b:ident, $operands:ident| ($num_proj:expr) $kind:pat => $results:expr;)*) => {$(
        op! {
            composite tf.$name $inputs -> $outputs;
            attrs {
                rnn_mode: String = "lstm".into(),
                input_mode: String = "linear_input".into(),
                direction: String = "unidirectional".into(),
                $($attrs)*
            }
            hints { seed, seed2, $($hint),* }
        }

        impl Composite for $name {
            fn expand(&self, $b: &mut Builder, $operands: &[Value]) -> Result<Values> {
                let $op = self;
                let $kind = Kind::new(&$op.rnn_mode, &$op.input_mode, &$op.direction, $num_proj)?;
                $results
            }
        }
    )*};
}
pub(super) use cudnn_ops;

/// A network's sizes, as `int64` scalars.
pub(super) struct Layout {
    pub kind: Kind,
    pub units: Value,
    /// Of all of a cell's gates together.
    rows: Value,
    /// The input sizes of the first layer and of the later ones.
    widths: [Value; 2],
    /// The sizes of a cell's matrices in those layers.
    matrices: [Value; 2],
    biases_start: Value,
    len: Value,
}

impl Layout {
    pub fn new(b: &mut Builder, kind: Kind, [layers, units, inputs]: [Value; 3]) -> Result<Self> {
        let [layers, units, inputs] = [layers, units, inputs].map(|size| b.cast(size, DType::I64));
        let (layers, units, directions) = (layers?, units?, kind.directions as f64);
        let rows = b.apply_scalar(To::Mul, units, kind.gates() as f64)?;
        let widths = [inputs?, b.apply_scalar(To::Mul, units, directions)?];
        let mut matrices = widths;
        for size in &mut matrices {
            let columns = b.apply(To::Add, &[*size, units])?;
            *size = b.apply(To::Mul, &[rows, columns])?;
        }
        let (later, cells) =
            (b.apply_scalar(To::Sub, layers, 1.0)?, b.apply_scalar(To::Mul, layers, directions)?);
        let one_direction = multiply_add(b, later, matrices[1], matrices[0])?;
        let (biases_start, biases) =
            (b.apply_scalar(To::Mul, one_direction, directions)?, b.apply_scalar(To::Mul, rows, 2.0)?);
        let len = multiply_add(b, cells, biases, biases_start)?;
        Ok(Self { kind, units, rows, widths, matrices, biases_start, len })
    }

    pub fn check(&self, b: &mut Builder, params: Value) -> Result<()> {
        let len = b.op(Size { out_type: DType::I64 }, &[params])?;
        let (fits, reason) =
            (b.apply(To::Equal, &[len, self.len])?, Tensor::from_strings(&[], ["params must have size"])?);
        let reason = b.constant(reason);
        b.op_results(Assert { summarize: 1 }, &[fits, reason, self.len]).map(drop)
    }

    /// A cell's matrices for the input and for the state, and its two biases. A layer after the first has its
    /// number less one in `later`.
    pub fn cell(
        &self,
        b: &mut Builder,
        params: Value,
        later: Option<Value>,
        direction: usize,
    ) -> Result<[Value; 4]> {
        let (own, directions) = (usize::from(later.is_some()), b.integer(self.kind.directions as i64));
        let mut number = b.integer(direction as i64);
        let mut start = b.integer(0);
        if let Some(later) = later {
            number = multiply_add(b, later, directions, number)?;
            start = b.apply(To::Mul, &[directions, self.matrices[0]])?;
        }
        start = multiply_add(b, number, self.matrices[own], start)?;
        let input = take(b, params, &mut start, &[self.rows, self.widths[own]])?;
        let recurrent = take(b, params, &mut start, &[self.rows, self.units])?;
        let number = b.apply_scalar(To::Add, number, (own * self.kind.directions) as f64)?;
        let earlier_biases = b.apply_scalar(To::Mul, number, 2.0)?;
        start = multiply_add(b, earlier_biases, self.rows, self.biases_start)?;
        Ok([
            input,
            recurrent,
            take(b, params, &mut start, &[self.rows])?,
            take(b, params, &mut start, &[self.rows])?,
        ])
    }
}

/// The tensor of these sizes that stands at `start`, which then moves past it.
fn take(b: &mut Builder, params: Value, start: &mut Value, sizes: &[Value]) -> Result<Value> {
    let len = sizes[1..].iter().try_fold(sizes[0], |len, &size| b.apply(To::Mul, &[len, size]))?;
    let (begin, size) = (b.op(Pack { axis: 0 }, &[*start])?, b.op(Pack { axis: 0 }, &[len])?);
    *start = b.apply(To::Add, &[*start, len])?;
    let flat = b.op(Slice {}, &[params, begin, size])?;
    reshape(b, flat, sizes)
}

fn layout_of(b: &mut Builder, kind: Kind, operands: &[Value]) -> Result<Layout> {
    Layout::new(b, kind, [operands[0], operands[1], operands[2]])
}

fn from_canonical(b: &mut Builder, kind: Kind, operands: &[Value]) -> Result<Values> {
    let all = b.integer(-1);
    let parts = operands[3..].iter().map(|&part| reshape(b, part, &[all])).collect::<Result<Vec<_>>>()?;
    let params = concat(b, &parts, 0)?;
    layout_of(b, kind, operands)?.check(b, params)?;
    Ok(smallvec![params])
}

fn to_canonical(b: &mut Builder, kind: Kind, operands: &[Value], counts: [usize; 2]) -> Result<Values> {
    let (per_layer, [count, bias_count]) = (2 * kind.gates() * kind.directions, counts);
    let is_whole = count == bias_count && count.is_multiple_of(per_layer);
    ensure!(is_whole, "{count} matrices and {bias_count} biases make no layers of {per_layer} each");
    let (layout, params, mut start) = (layout_of(b, kind, operands)?, operands[3], b.integer(0));
    layout.check(b, params)?;
    let mut results = Values::new();
    for index in 0..count {
        let is_recurrent = index / kind.gates() % 2 == 1;
        let width = if is_recurrent { layout.units } else { layout.widths[usize::from(index >= per_layer)] };
        results.push(take(b, params, &mut start, &[layout.units, width])?);
    }
    start = layout.biases_start;
    for _ in 0..count {
        results.push(take(b, params, &mut start, &[layout.units])?);
    }
    Ok(results)
}

cudnn_ops! {
    CudnnRNNParamsSize(num_layers: int32, num_units: int32, input_size: int32) -> (params_size: S)
        { S: DType, num_proj: i64 = 0 } hints { dropout T } = |op, b, operands| (op.num_proj) kind => {
        let (len, one) = (layout_of(b, kind, operands)?.len, b.integer(1));
        let len = b.cast(len, op.S)?;
        Ok(smallvec![reshape(b, len, &[one])?])
    };
    CudnnRNNCanonicalToParams(
        num_layers: int32, num_units: int32, input_size: int32, weights: [T; num_params],
        biases: [T; num_params]
    ) -> (params: T) {} hints { dropout } = |op, b, operands| (0) kind => from_canonical(b, kind, operands);
    CudnnRNNCanonicalToParamsV2(
        num_layers: int32, num_units: int32, input_size: int32, weights: [T; num_params_weights],
        biases: [T; num_params_biases]
    ) -> (params: T) { num_proj: i64 = 0 } hints { dropout }
        = |op, b, operands| (op.num_proj) kind => from_canonical(b, kind, operands);
    CudnnRNNParamsToCanonical(num_layers: int32, num_units: int32, input_size: int32, params: T)
        -> (weights: [T; num_params], biases: [T; num_params]) { num_params: usize } hints { dropout }
        = |op, b, operands| (0) kind => to_canonical(b, kind, operands, [op.num_params; 2]);
    CudnnRNNParamsToCanonicalV2(num_layers: int32, num_units: int32, input_size: int32, params: T)
        -> (weights: [T; num_params_weights], biases: [T; num_params_biases])
        { num_params_weights: usize, num_params_biases: usize, num_proj: i64 = 0 } hints { dropout }
        = |op, b, operands| (op.num_proj) kind
        => to_canonical(b, kind, operands, [op.num_params_weights, op.num_params_biases]);
}
