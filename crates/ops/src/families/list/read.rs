//! Ops that get tensors out of lists. An element that was never set reads as zeros.

use ir::Value;
use runtime::Kernel;
use tensor::{DType, PartialShape, Result, Tensor, bail, ensure, error};

use super::{TensorList, facts, items, unsigned};
use crate::framework::operand::{Integers, integer, integer_tensor, integers};
use crate::{Bind, Builder, Composite, Dim, Extent, Fact, Primitive, Values};

op! {
    primitive tf.TensorListLength(input_handle: variant) -> (length: int32);
}

impl Primitive for TensorListLength {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            frame.finish(Tensor::scalar(TensorList::of(frame.input(0))?.items.len() as i32))
        }))
    }
}

fn shape_operand(dtype: DType, dims: Option<&[Option<usize>]>) -> Result<Tensor> {
    let Some(dims) = dims else { return integer_tensor(dtype, &[], &[-1]) };
    let sizes: Integers = dims.iter().map(|dim| dim.map_or(-1, |size| size as i64)).collect();
    integer_tensor(dtype, &[sizes.len()], &sizes)
}

op! {
    primitive tf.TensorListElementShape(input_handle: variant) -> (element_shape: shape_type);
    attrs { shape_type: DType }
}

impl Primitive for TensorListElementShape {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            frame
                .finish(shape_operand(self.shape_type, TensorList::of(frame.input(0))?.element_shape.dims())?)
        }))
    }
}

op! {
    primitive tf.TensorListGetItem(input_handle: variant, index: int32, element_shape: Tshape)
        -> (item: element_dtype);
    attrs { element_dtype: DType }
}

impl Primitive for TensorListGetItem {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(facts::unchecked(operands[0], operands[2])?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let list = TensorList::of(frame.input(0))?.holding(self.element_dtype)?;
            if let Some(item) = list.items.get(list.items.position(integer(frame.input(1))?)?)? {
                return frame.finish(item);
            }
            let declared = list.shape_with(frame.input(2))?;
            let others = if declared.to_shape().is_some() { Vec::new() } else { list.items.all()? };
            let shape = items::common_shape(&declared, others.iter().flatten().map(Tensor::shape))?;
            frame.finish(Tensor::zeros(list.dtype, &shape)?)
        }))
    }
}

op! {
    primitive tf.TensorListPopBack(input_handle: variant, element_shape: int32)
        -> (output_handle: variant, tensor: element_dtype);
    attrs { element_dtype: DType }
}

impl Primitive for TensorListPopBack {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        facts::set_list(&mut results[0], Some(operands[0].contents.clone()));
        results[1].set_shape(facts::unchecked(operands[0], operands[1])?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let mut handle = frame.take(0);
            let list = TensorList::of_mut(&mut handle)?;
            let len = list.holding(self.element_dtype)?.items.len();
            let Some(last) = len.checked_sub(1) else { bail!("the list is empty") };
            let item = match list.items.get(last)? {
                Some(item) => item,
                None => {
                    let shape = items::common_shape(&list.shape_with(frame.input(1))?, std::iter::empty())?;
                    Tensor::zeros(list.dtype, &shape)?
                }
            };
            list.items.resize(last);
            frame.set(1, item);
            frame.finish(handle)
        }))
    }
}

op! {
    primitive tf.TensorListStack(input_handle: variant, element_shape: int32) -> (tensor: element_dtype);
    attrs { element_dtype: DType, num_elements: i64 = -1 }
}

impl Primitive for TensorListStack {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let len = self.num_elements.try_into().map_or(Dim::UNKNOWN, Dim::of);
        results[0].set_shape([len].into_iter().chain(facts::checked(operands[0], operands[1])?))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let handle = frame.take(0);
            let list = TensorList::of(&handle)?.holding(self.element_dtype)?;
            let (len, expected) = (list.items.len(), self.num_elements);
            ensure!(expected == -1 || expected == len as i64, "expected {expected} elements, got {len}");
            let declared = list.shape_with(frame.input(1))?;
            if let Some(rows) = list.items.as_rows().filter(|rows| declared.admits(&rows.shape()[1..])) {
                return frame.finish(rows.clone());
            }
            let parts = list.items.all()?;
            drop(handle);
            frame.finish(items::stack(frame, self.element_dtype, &declared, parts)?)
        }))
    }
}

op! {
    primitive tf.TensorListGather(input_handle: variant, indices: int32, element_shape: int32)
        -> (values: element_dtype);
    attrs { element_dtype: DType }
}

impl Primitive for TensorListGather {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let len = operands[1].dims().map_or(Dim::UNKNOWN, Dim::product);
        results[0].set_shape([len].into_iter().chain(facts::checked(operands[0], operands[2])?))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let list = TensorList::of(frame.input(0))?.holding(self.element_dtype)?;
            let parts = list.items.select(&integers(frame.input(1))?)?;
            frame.finish(items::stack(frame, list.dtype, &list.shape_with(frame.input(2))?, parts)?)
        }))
    }
}

op! {
    /// `leading_dims` has the lengths of unset elements.
    primitive tf.TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: int64)
        -> (tensor: element_dtype, lengths: int64);
    attrs { element_dtype: DType }
}

impl Primitive for TensorListConcatV2 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[1].set_rank(1);
        let mut shape = facts::checked(operands[0], operands[1])?;
        *shape.first_mut()? = Dim::UNKNOWN;
        results[0].set_shape(shape)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let list = TensorList::of(frame.input(0))?.holding(self.element_dtype)?;
            let (declared_len, rest) = match list.shape_with(frame.input(1))?.dims() {
                Some([len, rest @ ..]) => (*len, rest.iter().copied().collect()),
                Some([]) => bail!("scalars cannot be concatenated"),
                None => (None, PartialShape::UNRANKED),
            };
            let (parts, given) = (list.items.all()?, integers(frame.input(2))?);
            let trailing = items::trailing_shape(&rest, parts.iter().flatten())?;
            let lengths = parts.iter().flatten().map(|part| part.shape()[0]);
            let usual = declared_len.or(lengths.clone().next());
            let other = lengths.into_iter().find(|&len| Some(len) != usual);
            if let (Some(expected), Some(got), None) = (declared_len, other, list.element_shape.to_shape()) {
                bail!("expected elements of length {expected}, got {got}");
            }
            let usual = declared_len.or(usual.filter(|_| other.is_none()));
            let zeros = |position: usize| {
                let len = given.get(position).map(|&len| unsigned(len, "leading_dims")).or(usual.map(Ok));
                let len =
                    len.ok_or_else(|| error!(InvalidArgument, "unset element {position} has no length"))?;
                Tensor::zeros(self.element_dtype, &[&[len?], &trailing[..]].concat())
            };
            let parts = parts.into_iter().enumerate().map(|(at, part)| part.map_or_else(|| zeros(at), Ok));
            let parts = parts.collect::<Result<_>>()?;
            items::concat(frame, self.element_dtype, trailing, parts)
        }))
    }
}

op! {
    composite tf.TensorListConcat(input_handle: variant) -> (tensor: element_dtype, lengths: int64);
    attrs { element_dtype: DType, element_shape: PartialShape = PartialShape::UNRANKED }
}

impl Composite for TensorListConcat {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        // This version ignores what the shape says of the first axis.
        let mut dims = self.element_shape.dims().map(<[_]>::to_vec);
        dims.iter_mut().flatten().take(1).for_each(|len| *len = None);
        let (shape, lengths) = (b.constant(shape_operand(DType::I64, dims.as_deref())?), b.integers(&[])?);
        b.op_results(TensorListConcatV2 { element_dtype: self.element_dtype }, &[operands[0], shape, lengths])
    }
}
