//! The elementwise operations that tile programs cannot do.

use ir::{Attributes, Value};
use kernels::tile::Operation;
use runtime::{Frame, Kernel};
use tensor::{Bool, DType, Result, Tensor, bail};

use super::column::{build, spread, spread_index};
use crate::framework::{layout, operand};
use crate::{Bind, Builder, Declaration, Dim, Dims, Extent, Fact, Primitive, Values};

op! {
    /// Joins, compares or selects strings, with NumPy's broadcasting. It also selects variants and resources.
    primitive ff.OnStrings(operands: [Types]) -> (result: R);
    attrs { operation: Operation }
}

impl Primitive for OnStrings {
    fn result_types(attributes: &Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        match (Self::read(attributes)?.operation, operands) {
            (Operation::Add, [DType::String, DType::String]) => Ok(vec![DType::String]),
            (Operation::Equal | Operation::NotEqual, [DType::String, DType::String]) => Ok(vec![DType::Bool]),
            (Operation::Select, &[DType::Bool, yes, no]) if yes == no => Ok(vec![yes]),
            (operation, _) => bail!(Unimplemented, "{operation} does not take {operands:?}"),
        }
    }

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let widen = |shape: Dims, fact: &&Fact| Dim::broadcast_shapes(&shape, fact.dims()?).ok();
        results[0].set_shape(operands.iter().try_fold(Dims::new(), widen)?)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let widen = |shape: Dims<_>, at| usize::broadcast_shapes(&shape, frame.input(at).shape());
            let shape = (0..frame.input_count()).try_fold(Dims::new(), widen)?;
            let operand = |at| spread(frame, isa, frame.input(at), &shape);
            let (x, y) = (operand(0)?, operand(1)?);
            frame.finish(match self.operation {
                Operation::Select => select(frame, &shape, &x, [&y, &operand(2)?]),
                Operation::Add => add(frame, &shape, &x, &y),
                operation => compare(frame, &shape, &x, &y, operation == Operation::Equal),
            }?)
        }))
    }
}

fn add(frame: &Frame, shape: &[usize], x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let (xs, ys) = (x.indexed_strings()?, y.indexed_strings()?);
    build(frame, shape, 0, |index, text| {
        text.extend_from_slice(xs.get(spread_index(x, index)));
        text.extend_from_slice(ys.get(spread_index(y, index)));
        Ok(())
    })
}

fn compare(frame: &Frame, shape: &[usize], x: &Tensor, y: &Tensor, if_equal: bool) -> Result<Tensor> {
    let (xs, ys) = (x.indexed_strings()?, y.indexed_strings()?);
    let mut out = frame.allocate(DType::Bool, shape)?;
    for (index, out) in out.values_mut::<Bool>()?.iter_mut().enumerate() {
        *out = ((xs.get(spread_index(x, index)) == ys.get(spread_index(y, index))) == if_equal).into();
    }
    Ok(out)
}

fn select(frame: &Frame, shape: &[usize], condition: &Tensor, choices: [&Tensor; 2]) -> Result<Tensor> {
    let flags = condition.values::<Bool>()?;
    layout::mix(&choices, |choices| {
        let mut out = frame.allocate_like(choices[0], shape)?;
        let elements = [0, 1].map(|choice| choices[choice].bytes().as_chunks::<8>().0);
        for (index, out) in out.bytes_mut().as_chunks_mut().0.iter_mut().enumerate() {
            let choice = usize::from(!flags[spread_index(condition, index)].get());
            *out = elements[choice][spread_index(choices[choice], index)];
        }
        Ok(out)
    })
}

op! {
    /// The operands, if they broadcast. Otherwise two scalars that differ.
    primitive ff.Comparable(x: T, y: T) -> (left: T, right: T);
}

fn always_broadcast(x: &Fact, y: &Fact) -> bool {
    let agree = |(x, y): (&Dim, &Dim)| x == y || x.known() == Some(1) || y.known() == Some(1);
    let all_ones = |fact: &Fact| fact.count() == Some(1);
    let all_agree = |(x, y): (&[Dim], &[Dim])| x.iter().rev().zip(y.iter().rev()).all(agree);
    all_ones(x) || all_ones(y) || x.dims().zip(y.dims()).is_some_and(all_agree)
}

impl Primitive for Comparable {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        always_broadcast(operands[0], operands[1]).then(|| {
            results.iter_mut().zip(operands).for_each(|(result, fact)| result.shape.clone_from(&fact.shape));
        })
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        Ok(always_broadcast(b.fact(operands[0]), b.fact(operands[1])).then(|| operands.into()))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let dtype = cx.operand_types[0];
        let nonzero = match dtype {
            DType::String => Tensor::from_strings(&[], ["1"]),
            _ => Tensor::from_bytes(dtype, &[], &[1; 16][..dtype.size()]),
        };
        let differing = [operand::zero(dtype)?, nonzero?];
        Ok(Kernel::new(move |frame| {
            let results = match usize::broadcast_shapes(frame.input(0).shape(), frame.input(1).shape()) {
                Ok(_) => [frame.input(0).clone(), frame.input(1).clone()],
                Err(_) => differing.clone(),
            };
            frame.finish_all(results)
        }))
    }
}
