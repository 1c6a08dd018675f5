//! Variants that map tensors to tensors.

use std::sync::Arc;

use hashbrown::HashMap;
use runtime::Kernel;
use tensor::{Bool, DType, Result, Shape, Tensor, bail, ensure, error};

use super::Items;
use crate::families::join::Pack;
use crate::framework::operand::require_rank;
use crate::{Bind, Fact, Primitive};

/// A tensor as something to hash. Floats are equal where their bits are.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(DType, Shape, Vec<u8>);

impl Key {
    fn of(key: &Tensor) -> Result<Self> {
        ensure!(!key.dtype().holds_objects(), "a key cannot be a {}", key.dtype());
        let bytes = match key.dtype() {
            DType::String => {
                let framed = |string: &[u8]| [&string.len().to_le_bytes(), string].concat();
                key.strings()?.flat_map(framed).collect()
            }
            _ => key.bytes().into(),
        };
        Ok(Self(key.dtype(), key.shape().into(), bytes))
    }
}

#[derive(Clone, Default)]
pub(super) struct TensorMap {
    positions: HashMap<Key, usize>,
    keys: Vec<Tensor>,
    pub values: Items,
}

impl TensorMap {
    fn of(handle: &Tensor) -> Result<&Self> {
        require_rank(handle, 0, "a map")?.object()
    }

    fn position(&self, key: &Tensor) -> Result<usize> {
        let position = self.positions.get(&Key::of(key)?).copied();
        position.ok_or_else(|| error!(InvalidArgument, "the map has no key {key:?}"))
    }

    fn value(&self, position: usize) -> Result<Tensor> {
        self.values.get(position)?.ok_or_else(|| error!(Internal, "a key has no value"))
    }

    fn insert(&mut self, key: Tensor, value: Tensor) -> Result<()> {
        let position = *self.positions.entry(Key::of(&key)?).or_insert(self.keys.len());
        if position == self.keys.len() {
            self.keys.push(key);
        }
        self.values.set(position, value).map(drop)
    }

    /// The last entry takes the place of the one that goes.
    fn erase(&mut self, key: &Tensor) -> Result<()> {
        let position = self.position(key)?;
        let last = self.keys.len() - 1;
        self.positions.insert(Key::of(&self.keys[last])?, position);
        self.positions.remove(&Key::of(key)?);
        self.keys.swap_remove(position);
        self.values.set(position, self.value(last)?)?;
        self.values.resize(last);
        Ok(())
    }

    fn stacked_keys(&self, dtype: DType, cx: &Bind, threads: kernels::Threads) -> Result<Tensor> {
        ensure!(!self.keys.is_empty(), "an empty map has no keys to stack");
        if let Some(key) = self.keys.iter().find(|key| key.dtype() != dtype) {
            bail!("expected keys of {dtype}, got {key:?}");
        }
        Ok(Pack { axis: 0 }.bind(cx)?.evaluate(&self.keys, 1, threads)?.remove(0))
    }
}

/// Declares primitives with one result, of a fixed rank if any.
macro_rules! map_ops {
    ($($name:ident $inputs:tt -> $output:tt $attrs:tt $(hints $hints:tt)?, $rank:expr,
        |$op:pat_param, $isa:pat_param, $frame:ident| $body:expr;)*) => {$(
        op! {
            primitive tf.$name $inputs -> $output;
            attrs $attrs
            $(hints $hints)?
        }

        impl Primitive for $name {
            fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
                results[0].set_rank($rank?)
            }

            fn bind(self, cx: &Bind) -> Result<Kernel> {
                let ($op, $isa) = (self, cx.isa);
                Ok(Kernel::new(move |$frame| {
                    let result = $body;
                    $frame.finish(result)
                }))
            }
        }
    )*};
}

map_ops! {
    EmptyTensorMap() -> (handle: variant) {}, Some(0),
        |_, _, frame| Tensor::from_object(DType::Variant, Arc::new(TensorMap::default()))?;
    TensorMapSize(input_handle: variant) -> (size: int32) {}, Some(0),
        |_, _, frame| Tensor::scalar(TensorMap::of(frame.input(0))?.keys.len() as i32);
    TensorMapHasKey(input_handle: variant, key: key_dtype) -> (has_key: bool) {}, Some(0), |_, _, frame| {
        let key = Key::of(frame.input(1))?;
        Tensor::scalar(Bool::from(TensorMap::of(frame.input(0))?.positions.contains_key(&key)))
    };
    TensorMapLookup(input_handle: variant, key: key_dtype) -> (value: value_dtype) { value_dtype: DType },
        None, |op, _, frame| {
        let map = TensorMap::of(frame.input(0))?;
        let value = map.value(map.position(frame.input(1))?)?;
        ensure!(value.dtype() == op.value_dtype, "expected a value of {}, got {value:?}", op.value_dtype);
        value
    };
    TensorMapInsert(input_handle: variant, key: key_dtype, value: value_dtype) -> (output_handle: variant) {},
        Some(0), |_, _, frame| {
        TensorMap::of(frame.input(0))?;
        let (mut map, key, value) = (frame.take(0), frame.keep(1)?, frame.keep(2)?);
        map.object_mut::<TensorMap>()?.insert(key, value)?;
        map
    };
    TensorMapErase(input_handle: variant, key: key_dtype) -> (output_handle: variant) {}
        hints { value_dtype }, Some(0), |_, _, frame| {
        TensorMap::of(frame.input(0))?;
        let mut map = frame.take(0);
        map.object_mut::<TensorMap>()?.erase(frame.input(1))?;
        map
    };
    TensorMapStackKeys(input_handle: variant) -> (keys: key_dtype) { key_dtype: DType }, None,
        |op, isa, frame| {
        let cx = Bind { isa, operand_types: &[op.key_dtype], resources: &Default::default() };
        TensorMap::of(frame.input(0))?.stacked_keys(op.key_dtype, &cx, frame.threads)?
    };
}
