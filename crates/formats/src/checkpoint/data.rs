//! Reads one stored tensor from a checkpoint's data file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use memmap2::{Mmap, MmapOptions};
use tensor::{DType, Error, Result, Tensor, bail, element_count, ensure, error};

use super::Checksum;
use crate::proto::{self, BundleEntryProto};
use crate::tensor_proto::{full_shape, split_strings, string_lengths};

/// Smaller tensors are cheaper to copy than to map.
const MIN_MAPPED_BYTES: usize = 64 << 10;
/// How much of a mapped tensor is resident at a time while it is verified.
const WINDOW_BYTES: usize = 2 << 20;

pub(super) fn read(mut file: File, file_size: u64, entry: &BundleEntryProto) -> Result<Tensor> {
    let (dtype, shape) = (proto::dtype(entry.dtype)?, full_shape(entry.shape.as_ref())?);
    let (count, offset, size) = (element_count(&shape)?, entry.offset as u64, entry.size as usize);
    ensure!(
        offset.saturating_add(size as u64) <= file_size,
        DataLoss,
        "the file is truncated: it has {file_size} bytes, but the tensor takes {size} from offset {offset}"
    );
    match dtype {
        DType::Resource | DType::Variant => bail!(Unimplemented, "a stored {dtype} tensor is not supported"),
        DType::String => return strings(&map(&file, offset, size)?, &shape, entry.crc32c),
        _ => ensure!(
            count.checked_mul(dtype.size()) == Some(size),
            DataLoss,
            "a {dtype} tensor of shape {shape:?} is stored in {size} bytes"
        ),
    }
    // TensorFlow does not align tensors, so one that follows strings or bytes may have to be copied.
    if size >= MIN_MAPPED_BYTES && offset.is_multiple_of(dtype.size() as u64) {
        let (mapping, mut checksum) = (map(&file, offset, size)?, Checksum::new());
        for (index, window) in mapping.chunks(WINDOW_BYTES).enumerate() {
            checksum.add(window);
            release(&mapping, index * WINDOW_BYTES, window.len());
        }
        checksum.verify(entry.crc32c)?;
        return Tensor::from_owner(dtype, &shape, mapping);
    }
    let mut tensor = Tensor::zeros(dtype, &shape)?;
    file.seek(SeekFrom::Start(offset))
        .and_then(|_| file.read_exact(tensor.bytes_mut()))
        .map_err(unreadable)?;
    Checksum::new().add(tensor.bytes()).verify(entry.crc32c)?;
    Ok(tensor)
}

fn unreadable(cause: io::Error) -> Error {
    error!(FailedPrecondition, "cannot read it: {cause}")
}

#[expect(unsafe_code)]
fn map(file: &File, offset: u64, size: usize) -> Result<Mmap> {
    // SAFETY: The range lies inside the file and is only read. As with any mapping, the file must not be
    // rewritten in place while the model is loaded; replacing or deleting it is harmless.
    unsafe { MmapOptions::new().offset(offset).len(size).map(file) }.map_err(unreadable)
}

/// Takes pages out of the resident set, so that a table costs memory only for the rows that are used.
#[cfg(unix)]
#[expect(unsafe_code)]
fn release(mapping: &Mmap, offset: usize, size: usize) {
    // SAFETY: The mapping is a read-only view of a file, so a dropped page comes back with the same bytes.
    let _ = unsafe { mapping.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, size) };
}

#[cfg(not(unix))]
fn release(_: &Mmap, _: usize, _: usize) {}

/// Strings are stored as their lengths, a checksum of those, and their text.
fn strings(bytes: &[u8], shape: &[usize], expected: u32) -> Result<Tensor> {
    let (lengths, rest) = string_lengths(bytes, element_count(shape)?)?;
    Checksum::new().add(bytemuck::cast_slice(&lengths)).add(rest).verify(expected)?;
    split_strings(shape, &lengths, rest.get(4..).unwrap_or_default())
}
