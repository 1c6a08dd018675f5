//! Matrix products. MatMul, BatchMatMul and Einsum are one primitive, with a packed form for constant weights.

mod attention;
mod equation;
mod strided;
mod unread;

pub use attention::Attend;
pub use equation::is_unnamed;
use equation::{Equation, Labels, result_shape};
use ir::{Attributes, Value};
use kernels::Isa;
use kernels::conv::{Filter, Rounded};
use kernels::gemm::{self, Matrix};
use kernels::movement::{self, View};
use kernels::packing::Packing;
use kernels::tile::Step;
use runtime::{Frame, Kernel};
use smallvec::smallvec;
use tensor::{DType, Result, Shape, Tensor, ensure};
pub use unread::ClearRows;

use super::permute::transposed_from;
use super::product::{self, Finisher, Packable};
use super::shape::{Reshape, reshaped_from};
use crate::framework::layout::{Strides, strides_of};
use crate::{
    Bind, Builder, Composite, Declaration, Derived, Dim, Dims, Extent, Fact, Primitive, Target, Values, Work,
};

named_attribute!(Equation);

op! {
    primitive ff.Contract(a: T, b: T) -> (product: T);
    attrs { equation: Equation }
}

impl Contract {
    pub fn labels(&self, b: &Builder, operands: &[Value]) -> Option<[Labels; 3]> {
        self.equation.labels([b.fact(operands[0]).rank()?, b.fact(operands[1]).rank()?]).ok()
    }

    /// A transposed operand is the same operand with other labels.
    fn without_transpose(&self, b: &Builder, operands: &[Value], index: usize) -> Option<(Self, [Value; 2])> {
        let (source, order) = transposed_from(b, operands[index])?;
        let (mut labels, mut operands) = (self.labels(b, operands)?, [operands[0], operands[1]]);
        order.iter().zip(labels[index].clone()).for_each(|(&axis, label)| labels[index][axis] = label);
        operands[index] = source;
        Some((Self { equation: Equation::of_labels(&labels)? }, operands))
    }

    /// A plain product whose rows were flattened for it, as `tensordot` does, and its number of columns.
    /// Multiplying before the reshape lets that cancel with the one that follows.
    fn before_flattening(&self, b: &Builder, operands: &[Value]) -> Option<(Self, Value, usize)> {
        let [left, right, result] = self.labels(b, operands)?;
        let (&[m, k], &[m_again, n]) = (&left[..], &result[..]) else { return None };
        let transposed = right[..] == [n, k];
        let is_plain = m == m_again && (transposed || right[..] == [k, n]) && m != k && k != n && m != n;
        let source = reshaped_from(b, operands[0]).filter(|_| is_plain && !is_unnamed(k))?;
        (b.fact(source).dims()?.last()? == &b.fact(operands[0]).dims()?[1]).then_some(())?;
        let columns =
            b.fact(operands[1]).dims()?[usize::from(!transposed)].known().filter(|&columns| columns > 0)?;
        let equation = if transposed { "...k,nk->...n" } else { "...k,kn->...n" }.parse().ok()?;
        Some((Self { equation }, source, columns))
    }
}

impl Primitive for Contract {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let shapes =
            [self.equation.operand_dims(0, operands[0])?, self.equation.operand_dims(1, operands[1])?];
        let shapes = shapes.each_ref().map(|dims| &dims[..]);
        results[0].set_shape(result_shape(&self.equation.labels(shapes.map(<[_]>::len)).ok()?, shapes).ok()?)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        if let Some((op, operands)) = (0..2).find_map(|index| self.without_transpose(b, operands, index)) {
            return b.op_results(op, &operands).map(Some);
        }
        let Some((op, source, columns)) = self.before_flattening(b, operands) else { return Ok(None) };
        let operands = [b.op(op, &[source, operands[1]])?, b.integers(&[-1, columns as i64])?];
        b.op_results(Reshape {}, &operands).map(Some)
    }

    fn work(&self, operands: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        let [left, _, result] =
            self.equation.labels([operands.first()?.len(), operands.get(1)?.len()]).ok()?;
        let summed = left.iter().zip(&operands[0]).filter(|(label, _)| !result.contains(label));
        Work::vector(results, summed.fold(2, |count: usize, (_, &size)| count.saturating_mul(size)))
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let [left, right, result] = self.equation.labels([operands[0].rank()?, operands[1].rank()?]).ok()?;
        let (batch, others) = result.split_first()?;
        let is_sliced = |labels: &Labels, operand: &Fact| {
            let (first, rest) = labels.split_first()?;
            (!rest.contains(batch)).then_some(first == batch && operand.dims()?[0].known() != Some(1))
        };
        (!others.contains(batch))
            .then_some(vec![is_sliced(&left, &operands[0])?, is_sliced(&right, &operands[1])?])
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let is_transposed = ["...mk,...kn->...mn", "...mk,...nk->...mn"]
            .iter()
            .position(|&plain| self.equation.to_string() == plain)
            .map(|at| at == 1);
        Ok(Kernel::new(move |frame| {
            let operands = [frame.input(0), frame.input(1)];
            if let Some(product) =
                is_transposed.and_then(|is_transposed| strided::stacked(frame, isa, operands, is_transposed))
            {
                return frame.finish(product?);
            }
            let labels = self.equation.labels(operands.map(Tensor::rank))?;
            frame.finish(strided::contract(frame, isa, &labels, operands)?)
        }))
    }
}

op! {
    /// The product of the last axes of `x` with a packed matrix. See [`product`] for the other operands.
    primitive ff.Linear(x: float32, weights: float32, bias: float32, inputs: [Types]) -> (result: R);
    attrs {
        /// The number of axes of `x` that are kept.
        rows: usize,
        /// The sizes of the axes of `x` that are summed over.
        depth: Vec<usize>,
        /// The sizes of the axes that take their place.
        columns: Vec<usize>,
        /// For each axis of `depth` and then of `columns`, the axis that it was in the unpacked weights.
        order: Vec<usize>,
        bf16: bool = false,
        /// Whether the weights are the blocks that are not zero.
        pruned: bool = false,
        epilogue: Vec<Step>,
    }
}

impl Linear {
    /// As [`Self::shape`], which would take a tenth of a tiny product's time, and the number of rows.
    #[inline]
    fn shape_and_rows(&self, x: &[usize]) -> Result<(Shape, usize)> {
        if let (&[rows, depth], &[columns]) = (x, &self.columns[..])
            && self.rows == 1
            && matches!(self.depth[..], [size] if size == depth)
        {
            return Ok((Shape::from_buf_and_len([rows, columns, 0, 0, 0], 2), rows));
        }
        Ok((self.shape(x)?, usize::product(&x[..self.rows])))
    }

    /// The unpacked weights as a matrix, unless they would have to be permuted for that.
    fn in_place<'w>(&self, weights: &'w [f32]) -> Option<Matrix<'w>> {
        let (rows, columns) = (usize::product(&self.depth), usize::product(&self.columns));
        match self.order[..] {
            [1, 0] if self.depth.len() == 1 => Some(Matrix::row_major(weights, columns, rows).transposed()),
            _ => self.order.is_sorted().then(|| Matrix::row_major(weights, rows, columns)),
        }
    }

    pub(super) fn shape<D: Extent>(&self, x: &[D]) -> Result<Dims<D>> {
        let (rows, depth) = x.split_at(self.rows.min(x.len()));
        let fits = x.len() == self.rows + self.depth.len()
            && depth.iter().zip(&self.depth).all(|(dim, &size)| dim.merge(D::of(size)).is_some());
        ensure!(
            fits,
            "the input must have rank {} and a shape that ends in {:?}, got {x:?}",
            self.rows + self.depth.len(),
            self.depth
        );
        Ok(rows.iter().copied().chain(self.columns.iter().map(|&size| D::of(size))).collect())
    }
}

impl Primitive for Linear {
    fn result_types(attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        product::result_types(&Self::read(attributes)?.epilogue, operands)
    }

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let x = operands[0]
            .shape
            .clone()
            .unwrap_or_else(|| Dims::from_elem(Dim::UNKNOWN, self.rows + self.depth.len()));
        results[0].set_shape(product::result_shape(&self.epilogue, self.shape(&x).ok()?, operands)?)
    }

    fn work(&self, _: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::vector(results, Work::elements(&self.depth).saturating_mul(2))
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        product::by_rows(&self.epilogue, operands, self.rows + self.columns.len()).filter(|_| self.rows > 0)
    }

    fn derived(&self) -> Result<Vec<(usize, Derived)>> {
        let packing =
            Packing::matrix(tensor::element_count(&self.depth)?, tensor::element_count(&self.columns)?);
        Ok(Vec::from_iter((!self.pruned).then_some((1, Derived::Packed(packing)))))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (isa, finisher) = (cx.isa, Finisher::new(self.epilogue.clone(), cx)?);
        let (depth, columns) = (tensor::element_count(&self.depth)?, tensor::element_count(&self.columns)?);
        let rounded = product::rounded(self.bf16, isa, &Filter::matrix(depth, columns))?;
        let packed_len =
            rounded.map_or_else(|| gemm::packed_len(isa, depth, columns), |way| way.packed_len());
        Ok(Kernel::new(move |frame| {
            let (x, weights) = (frame.input(0), frame.input(1).values()?);
            ensure!(self.pruned || weights.len() == packed_len, "the weights were not packed for {isa}");
            let (shape, rows) = self.shape_and_rows(x.shape())?;
            let a = Matrix { data: x.values()?, rows, columns: depth, row_stride: depth, column_stride: 1 };
            frame.finish(finisher.run(frame, &shape, self.columns.len(), |epilogue, out| match &rounded {
                Some(way) => way.multiply(frame.threads, a.data, weights, epilogue, out),
                None if self.pruned => {
                    gemm::pruned::multiply(isa, frame.threads, a, weights, columns, epilogue, out)
                }
                None => gemm::multiply_packed(isa, frame.threads, a, weights, columns, epilogue, out),
            })?)
        }))
    }
}

impl Packable for Contract {
    type Packed = Linear;

    fn packed(&self, x: &Fact, weights: &[usize]) -> Option<(Linear, Shape)> {
        let [left, right, result] =
            self.equation.labels([self.equation.operand_dims(0, x)?.len(), weights.len()]).ok()?;
        let rows = left.iter().take_while(|label| !right.contains(label)).count();
        let (summed, columns) = (&left[rows..], result.strip_prefix(&left[..rows])?);
        let all = [&left[..], columns].concat();
        let are_distinct = all.iter().enumerate().all(|(at, label)| !all[..at].contains(label));
        (are_distinct && right.len() == summed.len() + columns.len()).then_some(())?;
        let order: Vec<_> = all[rows..]
            .iter()
            .map(|label| right.iter().position(|other| other == label))
            .collect::<Option<_>>()?;
        let sizes: Vec<_> = order.iter().map(|&axis| weights[axis]).collect();
        let (depth, columns) = sizes.split_at(summed.len());
        Some((
            Linear {
                rows,
                depth: depth.into(),
                columns: columns.into(),
                order,
                bf16: false,
                pruned: false,
                epilogue: Vec::new(),
            },
            columns.into(),
        ))
    }

    fn round(linear: &mut Linear, isa: Isa) {
        let filter = Filter::matrix(usize::product(&linear.depth), usize::product(&linear.columns));
        linear.bf16 = !linear.pruned && Rounded::new(isa, &filter).is_some();
    }

    fn prune(linear: &mut Linear, weights: &[f32]) {
        linear.pruned = linear.in_place(weights).is_some_and(gemm::pruned::pays);
    }

    fn pack(
        &self,
        linear: &Linear,
        weights: &Tensor,
        scale: Option<&[f32]>,
        target: Target,
    ) -> Result<Tensor> {
        let Target { isa, threads } = target;
        let (rows, columns) = (usize::product(&linear.depth), usize::product(&linear.columns));
        let permuted;
        let matrix = match linear.in_place(weights.values()?) {
            Some(matrix) => matrix,
            None => {
                let dense = strides_of(weights.shape());
                let (shape, from): (Shape, Strides) =
                    linear.order.iter().map(|&axis| (weights.shape()[axis], dense[axis])).unzip();
                let (mut copy, to) = (Tensor::zeros(DType::F32, &shape)?, strides_of(&shape));
                let [from, to] = [&from, &to].map(|strides| View { offset: 0, strides });
                movement::copy(
                    isa,
                    threads,
                    size_of::<f32>(),
                    &shape,
                    weights.bytes(),
                    from,
                    copy.bytes_mut(),
                    to,
                );
                permuted = copy;
                Matrix::row_major(permuted.values()?, rows, columns)
            }
        };
        if linear.pruned {
            let blocks = gemm::pruned::pack(matrix, scale);
            return Tensor::new(&[blocks.len()], &blocks);
        }
        if let Some(way) = product::rounded(linear.bf16, isa, &Filter::matrix(rows, columns))? {
            return product::pack_rounded(&way, threads, matrix, scale);
        }
        let mut packed = Tensor::zeros(DType::F32, &[gemm::packed_len(isa, rows, columns)])?;
        gemm::pack(isa, threads, matrix, scale, packed.values_mut()?);
        Ok(packed)
    }
}

/// Computes a contraction within another op's kernel.
pub(super) fn evaluate(frame: &Frame, isa: Isa, equation: &str, operands: [&Tensor; 2]) -> Result<Tensor> {
    let labels = equation.parse::<Equation>()?.labels(operands.map(Tensor::rank))?;
    strided::contract(frame, isa, &labels, operands)
}

pub(super) fn contract(b: &mut Builder, equation: &str, operands: &[Value]) -> Result<Value> {
    let op = Contract { equation: equation.parse()? };
    b.widened(operands, |b, operands| b.op(op, operands))
}

/// `batch` is an ellipsis or nothing.
fn matrix_product(
    b: &mut Builder,
    batch: &str,
    operands: [Value; 2],
    transposed: [bool; 2],
) -> Result<Value> {
    let (left, right) = (if transposed[0] { "km" } else { "mk" }, if transposed[1] { "nk" } else { "kn" });
    contract(b, &format!("{batch}{left},{batch}{right}->{batch}mn"), &operands)
}

fn batch_product(b: &mut Builder, mut operands: [Value; 2], adjoint: [bool; 2]) -> Result<Value> {
    for (operand, adjoint) in operands.iter_mut().zip(adjoint) {
        if adjoint && b.dtype(*operand).is_complex() {
            *operand = b.op(super::complex::Conj {}, &[*operand])?;
        }
    }
    matrix_product(b, "...", operands, adjoint)
}

formulas! {
    MatMul(a: T, b: T) -> (product: T)
        attrs { transpose_a: bool = false, transpose_b: bool = false } hints { grad_a, grad_b }
        = |op, builder| matrix_product(builder, "", [a, b], [op.transpose_a, op.transpose_b]);
    BatchMatMul(x: T, y: T) -> (output: T) attrs { adj_x: bool = false, adj_y: bool = false } hints { grad_x, grad_y }
        = |op, b| batch_product(b, [x, y], [op.adj_x, op.adj_y]);
    BatchMatMulV2(x: T, y: T) -> (output: T) attrs { adj_x: bool = false, adj_y: bool = false } hints { grad_x, grad_y }
        = |op, b| batch_product(b, [x, y], [op.adj_x, op.adj_y]);
    BatchMatMulV3(x: Ta, y: Tb) -> (output: Tout)
        attrs { Tout: DType, adj_x: bool = false, adj_y: bool = false } hints { grad_x, grad_y } = |op, b| {
        let operands = [b.cast(x, op.Tout)?, b.cast(y, op.Tout)?];
        batch_product(b, operands, [op.adj_x, op.adj_y])
    };
}

op! {
    composite tf.Einsum(inputs: [T; N]) -> (output: T);
    attrs { equation: String }
}

impl Composite for Einsum {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        Ok(smallvec![match *operands {
            [x] => {
                let one = b.scalar_like(x, 1.0)?;
                contract(b, &self.equation.replace("->", ",->"), &[x, one])?
            }
            [_, _] => contract(b, &self.equation, operands)?,
            _ => tensor::bail!("expected one or two operands, got {}", operands.len()),
        }])
    }
}

family! {
    self: Contract, Linear, MatMul, BatchMatMul, BatchMatMulV2, BatchMatMulV3, Einsum;
    attention: Attend;
    unread: ClearRows;
}
