//! What the elements of string, variant and resource tensors refer to.
//!
//! Each element is eight bytes that point into one shared payload. So ops that only move elements treat
//! all types alike, and copy no text.

use std::any::{Any, type_name};

use triomphe::Arc;

use crate::memory::Reservation;
use crate::{DType, Result, Tensor, element_count, ensure, error};

/// The contents of a variant, such as a list, or what a resource handle names, such as a table.
pub type Object = std::sync::Arc<dyn Any + Send + Sync>;

pub(crate) enum Payload {
    Text {
        text: Vec<u8>,
        _room: Reservation,
    },
    /// An element is one more than an index into these. Zero is a variant that holds nothing.
    Objects(Vec<Option<Object>>),
}

impl Tensor {
    /// A variant or resource tensor, from its elements in row-major order.
    pub fn from_objects(dtype: DType, shape: &[usize], objects: Vec<Option<Object>>) -> Result<Self> {
        ensure!(dtype.holds_objects(), "a {dtype} tensor cannot hold objects");
        ensure!(
            element_count(shape)? == objects.len(),
            "shape {shape:?} cannot hold {} objects",
            objects.len()
        );
        let mut tensor = Self::zeros(dtype, shape)?;
        let elements: &mut [u64] = bytemuck::cast_slice_mut(tensor.bytes_mut());
        elements.iter_mut().zip(1..).for_each(|(element, number)| *element = number);
        tensor.payload = Some(Arc::new(Payload::Objects(objects)));
        Ok(tensor)
    }

    /// A scalar variant or resource handle.
    pub fn from_object(dtype: DType, object: Object) -> Result<Self> {
        Self::from_objects(dtype, &[], vec![Some(object)])
    }

    pub fn objects(&self) -> Result<impl ExactSizeIterator<Item = Option<&Object>>> {
        ensure!(self.dtype().holds_objects(), "expected a variant or a resource, got {}", self.dtype());
        let objects =
            if let Some(Payload::Objects(objects)) = self.payload.as_deref() { &objects[..] } else { &[] };
        let numbers: &[u64] = bytemuck::cast_slice(self.bytes());
        Ok(numbers.iter().map(|&number| objects.get((number as usize).checked_sub(1)?)?.as_ref()))
    }

    /// The object in a tensor of one element, or an error if it is not a `T`.
    pub fn object<T: Any>(&self) -> Result<&T> {
        let object = self.objects()?.next().flatten().filter(|_| self.len() == 1);
        object.and_then(|object| object.downcast_ref()).ok_or_else(|| {
            let kind = type_name::<T>().rsplit("::").next().unwrap_or_default();
            error!(
                InvalidArgument,
                "expected one {kind}, got another {} of shape {:?}",
                self.dtype(),
                self.shape()
            )
        })
    }

    /// As [`Self::object`]. The object is first copied if anything else refers to it.
    pub fn object_mut<T: Any + Clone + Send + Sync>(&mut self) -> Result<&mut T> {
        self.object::<T>()?;
        if self.unshared_object::<T>().is_none() {
            let copy = std::sync::Arc::new(self.object::<T>()?.clone());
            *self = Self::from_objects(self.dtype(), self.shape(), vec![Some(copy)])?;
        }
        Ok(self.unshared_object().expect("the object has just been copied"))
    }

    /// Whether another tensor refers to the same text or objects.
    pub fn shares_payload(&self) -> bool {
        self.payload.as_ref().is_some_and(|payload| !payload.is_unique())
    }

    fn unshared_object<T: Any>(&mut self) -> Option<&mut T> {
        let Payload::Objects(objects) = Arc::get_mut(self.payload.as_mut()?)? else { return None };
        let [Some(object)] = &mut objects[..] else { return None };
        std::sync::Arc::get_mut(object)?.downcast_mut()
    }

    /// Copies tensors of one type into one payload, so that elements of all can be moved into one result.
    pub fn with_common_payload(tensors: &[&Self]) -> Result<Vec<Self>> {
        let total = [tensors.iter().map(|tensor| tensor.len()).sum()];
        let all = match tensors.first().map(|tensor| tensor.dtype()) {
            Some(dtype) if dtype.holds_objects() => {
                let objects = tensors.iter().map(|tensor| tensor.objects()).collect::<Result<Vec<_>>>()?;
                Self::from_objects(
                    dtype,
                    &total,
                    objects.into_iter().flatten().map(Option::<&_>::cloned).collect(),
                )?
            }
            _ => {
                let strings = tensors.iter().map(|tensor| tensor.strings()).collect::<Result<Vec<_>>>()?;
                Self::from_strings(&total, strings.into_iter().flatten())?
            }
        };
        let mut end = 0;
        let views = tensors.iter().map(|tensor| {
            end += tensor.len();
            all.clone().subrange(end - tensor.len(), tensor.shape())
        });
        views.collect()
    }
}
