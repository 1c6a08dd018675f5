//! Sums and zeros of lists and optionals, which gradients use.

use std::sync::Arc;

use kernels::tile::Operation;
use kernels::{Isa, Threads};
use runtime::Kernel;
use tensor::{DType, Object, Result, Tensor, bail, ensure};

use super::optional::Optional;
use super::{Items, TensorList, merge};
use crate::families::elementwise::Elementwise;
use crate::{Bind, Fact, Primitive};

op! {
    /// Containers like those of `x`, whose tensors are zeros.
    primitive ff.ZeroVariants(x: variant) -> (zeros: variant);
}

fn zeros(x: &Tensor) -> Result<Tensor> {
    if x.dtype() != DType::Variant {
        return Tensor::zeros(x.dtype(), x.shape());
    }
    let cleared = |items: &Items| {
        Items::of(
            items
                .all()?
                .iter()
                .map(|item| item.as_ref().map(zeros).transpose())
                .collect::<Result<Vec<_>>>()?,
        )
    };
    let clear = |object: &Object| -> Result<Object> {
        match (object.downcast_ref::<TensorList>(), object.downcast_ref::<Optional>()) {
            (Some(list), _) => Ok(Arc::new(TensorList { items: cleared(&list.items)?, ..list.clone() })),
            (_, Some(Optional(items))) => Ok(Arc::new(Optional(items.as_ref().map(cleared).transpose()?))),
            _ => bail!(Unimplemented, "only lists and optionals have zeros"),
        }
    };
    let objects = x.objects()?.map(|object| object.map(clear).transpose());
    Tensor::from_objects(DType::Variant, x.shape(), objects.collect::<Result<_>>()?)
}

impl Primitive for ZeroVariants {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| frame.finish(zeros(frame.input(0))?)))
    }
}

op! {
    /// Adds containers element by element. An unset element counts as zero.
    primitive ff.AddVariants(a: variant, b: variant) -> (sum: variant);
}

#[derive(Clone, Copy)]
struct Adder {
    isa: Isa,
    threads: Threads,
}

impl Adder {
    fn tensors(self, a: Tensor, b: Tensor) -> Result<Tensor> {
        ensure!((a.dtype(), a.shape()) == (b.dtype(), b.shape()), "cannot add {a:?} and {b:?}");
        if a.dtype() == DType::Variant {
            let sums = a.objects()?.zip(b.objects()?).map(|pair| match pair {
                (Some(a), Some(b)) => self.objects(a, b).map(Some),
                (a, b) => Ok(a.or(b).cloned()),
            });
            return Tensor::from_objects(DType::Variant, a.shape(), sums.collect::<Result<_>>()?);
        }
        // What a variant holds is known only now.
        let cx = Bind { isa: self.isa, operand_types: &[a.dtype(); 2], resources: &Default::default() };
        let add = Elementwise { operation: Operation::Add }.bind(&cx)?;
        Ok(add.evaluate(&[a, b], 1, self.threads)?.remove(0))
    }

    fn objects(self, a: &Object, b: &Object) -> Result<Object> {
        if let (Some(a), Some(b)) = (a.downcast_ref::<TensorList>(), b.downcast_ref::<TensorList>()) {
            let element_shape = merge(&a.holding(b.dtype)?.element_shape, &b.element_shape)?;
            let items = self.items(&a.items, &b.items)?;
            return Ok(Arc::new(TensorList { dtype: a.dtype, element_shape, capacity: usize::MAX, items }));
        }
        if let (Some(a), Some(b)) = (a.downcast_ref::<i32>(), b.downcast_ref()) {
            return Ok(Arc::new(a.wrapping_add(*b)));
        }
        match (a.downcast_ref(), b.downcast_ref()) {
            (Some(Optional(Some(a))), Some(Optional(Some(b)))) => {
                Ok(Arc::new(Optional(Some(self.items(a, b)?))))
            }
            (Some(Optional(None)), Some(Optional(None))) => Ok(a.clone()),
            _ => bail!("only two integers, two lists, or two optionals with or without values can be added"),
        }
    }

    fn items(self, a: &Items, b: &Items) -> Result<Items> {
        ensure!(a.len() == b.len(), "cannot add {} elements to {}", b.len(), a.len());
        let sums = a.all()?.into_iter().zip(b.all()?).map(|pair| match pair {
            (Some(a), Some(b)) => self.tensors(a, b).map(Some),
            (a, b) => Ok(a.or(b)),
        });
        Items::of(sums.collect::<Result<Vec<_>>>()?)
    }
}

impl Primitive for AddVariants {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let sum = Adder { isa, threads: frame.threads }.tensors(frame.take(0), frame.take(1))?;
            frame.finish(sum)
        }))
    }
}
