//! Variants that hold the components of a composite tensor, such as an extension type's.

use std::sync::Arc;

use prost::Message;
use runtime::Kernel;
use tensor::{DType, Result, Tensor, ensure, error};

use super::Items;
use crate::families::strings::column::Text;
use crate::{Bind, Fact, Primitive};

pub(super) struct Components {
    class: i32,
    pub items: Items,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, tag = "1")]
    type_spec: Option<TypeSpec>,
}

#[derive(Message)]
struct TypeSpec {
    #[prost(int32, tag = "1")]
    class: i32,
}

/// The kind of composite, which is all of the type that TensorFlow checks.
fn class(metadata: &[u8]) -> Result<i32> {
    let metadata = Metadata::decode(metadata);
    let metadata = metadata.map_err(|cause| error!(InvalidArgument, "the metadata is malformed: {cause}"))?;
    Ok(metadata.type_spec.unwrap_or_default().class)
}

op! {
    primitive tf.CompositeTensorVariantFromComponents(components: [Tcomponents]) -> (encoded: variant);
    attrs { metadata: Text }
}

impl Primitive for CompositeTensorVariantFromComponents {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let class = class(&self.metadata)?;
        Ok(Kernel::new(move |frame| {
            let items = Items::of((0..frame.input_count()).map(|index| Some(frame.take(index))))?;
            frame.finish(Tensor::from_object(DType::Variant, Arc::new(Components { class, items }))?)
        }))
    }
}

op! {
    primitive tf.CompositeTensorVariantToComponents(encoded: variant) -> (components: [Tcomponents]);
    attrs { metadata: Text, Tcomponents: Vec<DType> }
}

impl Primitive for CompositeTensorVariantToComponents {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let (expected, types) = (class(&self.metadata)?, self.Tcomponents);
        Ok(Kernel::new(move |frame| {
            let first = frame.take(0).subrange(0, &[]);
            let first = first.map_err(|_| error!(InvalidArgument, "encoded cannot be empty"))?;
            let Components { class, items } = first.object()?;
            ensure!(*class == expected, "expected a composite of class {expected}, got class {class}");
            let components = Vec::from_iter(items.all()?.into_iter().flatten());
            let found = Vec::from_iter(components.iter().map(Tensor::dtype));
            ensure!(found == types, "expected components of {types:?}, got {found:?}");
            frame.finish_all(components)
        }))
    }
}
