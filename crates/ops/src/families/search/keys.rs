//! One type for elements of every dtype, so that ops which only compare them are compiled once.

use tensor::{Bool, DType, Result, Tensor, dispatch};

use crate::families::number::Real;
use crate::families::rows::unsupported;

/// Ordered and equal as the elements are. A NaN equals nothing, and complex numbers compare by their bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    /// With its position.
    NotANumber(usize),
}

/// The keys of the elements of these tensors, one after the other.
pub fn keys_of<'a>(tensors: &[&'a Tensor]) -> Result<Vec<Key<'a>>> {
    let mut keys = Vec::with_capacity(tensors.iter().map(|tensor| tensor.len()).sum());
    for tensor in tensors {
        let (dtype, first) = (tensor.dtype(), keys.len());
        match dtype {
            DType::String => keys.extend(tensor.strings()?.map(Key::Bytes)),
            DType::Bool => {
                keys.extend(tensor.values::<Bool>()?.iter().map(|flag| Key::Number(flag.get().into())))
            }
            DType::C64 | DType::C128 => keys.extend(tensor.bytes().chunks(dtype.size()).map(Key::Bytes)),
            _ => dispatch!(dtype, reals,
                T => for (at, &x) in (first..).zip(tensor.values::<T>()?) {
                    keys.push(if x.is_unordered() { Key::NotANumber(at) } else { Key::Number(x.ordinal()) });
                },
                _ => unsupported(dtype)?),
        }
    }
    Ok(keys)
}
