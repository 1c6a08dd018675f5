//! Variants that hold some tensors, or nothing.

use std::sync::Arc;

use runtime::Kernel;
use tensor::{Bool, DType, PartialShape, Result, Tensor, bail, ensure};

use super::Items;
use crate::framework::operand::require_rank;
use crate::{Bind, Dim, Extent, Fact, Primitive};

pub(super) struct Optional(pub Option<Items>);

impl Optional {
    fn of(handle: &Tensor) -> Result<&Self> {
        require_rank(handle, 0, "optional")?.object()
    }

    fn into_handle(self) -> Result<Tensor> {
        Tensor::from_object(DType::Variant, Arc::new(self))
    }
}

op! {
    primitive tf.OptionalFromValue(components: [Toutput_types]) -> (optional: variant);
}

impl Primitive for OptionalFromValue {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let components = Items::of((0..frame.input_count()).map(|index| Some(frame.take(index))))?;
            frame.finish(Optional(Some(components)).into_handle()?)
        }))
    }
}

op! {
    primitive tf.OptionalNone() -> (optional: variant);
}

impl Primitive for OptionalNone {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let none = Optional(None).into_handle()?;
        Ok(Kernel::new(move |frame| frame.finish(none.clone())))
    }
}

op! {
    primitive tf.OptionalHasValue(optional: variant) -> (has_value: bool);
}

impl Primitive for OptionalHasValue {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            frame.finish(Tensor::scalar(Bool::from(Optional::of(frame.input(0))?.0.is_some())))
        }))
    }
}

op! {
    primitive tf.OptionalGetValue(optional: variant) -> (components: [output_types]);
    attrs { output_types: Vec<DType>, output_shapes: Vec<PartialShape> = Vec::new() }
}

impl Primitive for OptionalGetValue {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        for (result, shape) in results.iter_mut().zip(&self.output_shapes) {
            let sizes =
                |dims: &[Option<usize>]| dims.iter().map(|dim| dim.map_or(Dim::UNKNOWN, Dim::of)).collect();
            result.shape = shape.dims().map(sizes);
        }
        Some(())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let (types, mut shapes) = (self.output_types, self.output_shapes);
        // MLIR text leaves them out.
        if shapes.is_empty() {
            shapes.resize(types.len(), PartialShape::UNRANKED);
        }
        ensure!(types.len() == shapes.len(), "there are {} types for {} shapes", types.len(), shapes.len());
        Ok(Kernel::new(move |frame| {
            let Some(items) = &Optional::of(frame.input(0))?.0 else { bail!("the optional has no value") };
            ensure!(items.len() == types.len(), "expected {} components, got {}", types.len(), items.len());
            for (index, item) in items.all()?.into_iter().flatten().enumerate() {
                let (dtype, shape) = (types[index], &shapes[index]);
                let fits = item.dtype() == dtype && shape.admits(item.shape());
                ensure!(fits, "expected {dtype}{shape} as component {index}, got {item:?}");
                frame.set(index, item);
            }
            Ok(())
        }))
    }
}
