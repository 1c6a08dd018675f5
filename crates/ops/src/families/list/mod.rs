//! Containers of tensors: lists, maps, optionals and composites, which are values, and TF1's arrays and
//! stacks, which are resources that last for one request.

mod algebra;
mod array;
mod composite;
mod facts;
mod items;
mod map;
mod optional;
mod read;
mod stack;
mod write;

use tensor::{DType, PartialShape, Result, Tensor, ensure, error};

pub use self::algebra::{AddVariants, ZeroVariants};
pub use self::array::{TensorArrayReadV3, TensorArrayScatterV3, TensorArrayV3, TensorArrayWriteV3};
pub use self::read::{TensorListGetItem, TensorListStack};
pub use self::write::{TensorListFromTensor, TensorListReserve, TensorListSetItem};
use crate::framework::operand::{integer, integers, require_flat, require_rank};
use items::Items;

#[derive(Clone)]
struct TensorList {
    dtype: DType,
    element_shape: PartialShape,
    /// How long pushing may make it.
    capacity: usize,
    items: Items,
}

impl TensorList {
    fn new(dtype: DType, element_shape: &Tensor, items: Items) -> Result<Self> {
        Ok(Self { dtype, element_shape: partial_shape(element_shape)?, capacity: usize::MAX, items })
    }

    #[inline]
    fn of(handle: &Tensor) -> Result<&Self> {
        require_rank(handle, 0, "a list")?.object()
    }

    #[inline]
    fn of_mut(handle: &mut Tensor) -> Result<&mut Self> {
        require_rank(handle, 0, "a list")?;
        handle.object_mut()
    }

    /// The lists in a tensor of any shape.
    fn batch(handles: &Tensor) -> Result<Vec<&Self>> {
        let lists = handles.objects()?.enumerate().map(|(index, object)| {
            let list = object.and_then(|object| object.downcast_ref());
            list.ok_or_else(|| error!(InvalidArgument, "element {index} is not a list"))
        });
        lists.collect()
    }

    fn into_handle(self) -> Result<Tensor> {
        Tensor::from_object(DType::Variant, std::sync::Arc::new(self))
    }

    #[inline]
    fn holding(&self, dtype: DType) -> Result<&Self> {
        ensure!(self.dtype == dtype, "the list holds {}, not {dtype}", self.dtype);
        Ok(self)
    }

    #[inline]
    fn admit(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        let declared = &self.holding(dtype)?.element_shape;
        ensure!(declared.admits(shape), "the list holds shape {declared}, not {shape:?}");
        Ok(())
    }

    /// All that the list and an `element_shape` operand tell together.
    fn shape_with(&self, element_shape: &Tensor) -> Result<PartialShape> {
        merge(&self.element_shape, &partial_shape(element_shape)?)
    }
}

/// A vector with -1 for each unknown size, or the scalar -1 for an unknown rank.
fn partial_shape(shape: &Tensor) -> Result<PartialShape> {
    let sizes = integers(require_flat(shape, "element_shape")?)?;
    if shape.rank() == 0 {
        ensure!(sizes[0] == -1, "a scalar element_shape must be -1, got {}", sizes[0]);
        return Ok(PartialShape::UNRANKED);
    }
    let is_valid = sizes.len() <= tensor::MAX_RANK && sizes.iter().all(|&size| size >= -1);
    ensure!(is_valid, "element_shape cannot be {sizes:?}");
    Ok(sizes.into_iter().map(|size| size.try_into().ok()).collect())
}

fn merge(a: &PartialShape, b: &PartialShape) -> Result<PartialShape> {
    let (Some(left), Some(right)) = (a.dims(), b.dims()) else {
        return Ok(if a.dims().is_some() { a } else { b }.clone());
    };
    let pairs = left.iter().zip(right);
    let agree = left.len() == right.len() && pairs.clone().all(|(x, y)| x.or(*y) == y.or(*x));
    ensure!(agree, "element shapes {a} and {b} disagree");
    Ok(pairs.map(|(x, y)| x.or(*y)).collect())
}

#[inline]
fn scalar(operand: &Tensor, name: &str) -> Result<i64> {
    integer(require_rank(operand, 0, name)?)
}

#[inline]
fn unsigned(value: i64, name: &str) -> Result<usize> {
    value.try_into().map_err(|_| error!(InvalidArgument, "{name} cannot be negative, got {value}"))
}

family! {
    algebra: AddVariants, ZeroVariants;
    array: TensorArrayV3, TensorArrayWriteV3, TensorArrayScatterV3, TensorArraySplitV3, TensorArrayReadV3,
        TensorArrayGatherV3, TensorArrayConcatV3, TensorArraySizeV3, TensorArrayCloseV3;
    composite: CompositeTensorVariantFromComponents, CompositeTensorVariantToComponents;
    map: EmptyTensorMap, TensorMapErase, TensorMapHasKey, TensorMapInsert, TensorMapLookup, TensorMapSize,
        TensorMapStackKeys;
    optional: OptionalFromValue, OptionalNone, OptionalHasValue, OptionalGetValue;
    read: TensorListLength, TensorListElementShape, TensorListGetItem, TensorListPopBack, TensorListStack,
        TensorListGather, TensorListConcat, TensorListConcatV2;
    stack: StackV2, StackPushV2, StackPopV2, StackCloseV2;
    write: EmptyTensorList, TensorListReserve, TensorListFromTensor, TensorListScatter, TensorListScatterV2,
        TensorListScatterIntoExistingList, TensorListSplit, TensorListSetItem, TensorListPushBack,
        TensorListPushBackBatch, TensorListResize, TensorListConcatLists;
}
