//! Reads one stored tensor from a checkpoint's data file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use crc32c::{crc32c, crc32c_append};
use memmap2::{Mmap, MmapOptions};
use tensor::{DType, Error, Result, Tensor, bail, element_count, ensure, error};

use super::verify;
use crate::proto::{self, BundleEntryProto};
use crate::tensor_proto::{full_shape, split_strings, string_lengths};

/// Smaller tensors are copied, since a process may have only so many mappings.
const MIN_MAPPED_BYTES: usize = 64 << 10;
/// How much of a mapped tensor is resident at a time while it is verified.
const WINDOW_BYTES: usize = 2 << 20;

pub(super) fn read(file: &File, entry: &BundleEntryProto, may_map: bool) -> Result<Tensor> {
    let (dtype, shape) = (proto::dtype(entry.dtype)?, full_shape(entry.shape.as_ref())?);
    let (count, offset, size) = (element_count(&shape)?, entry.offset as u64, entry.size as usize);
    let file_size = file.metadata().map_err(unreadable)?.len();
    ensure!(
        offset.saturating_add(size as u64) <= file_size,
        DataLoss,
        "the file is truncated: it has {file_size} bytes, but the tensor takes {size} from offset {offset}"
    );
    match dtype {
        DType::Resource | DType::Variant => bail!(Unimplemented, "a stored {dtype} tensor is not supported"),
        DType::String if may_map => return strings(&map(file, offset, size)?, &shape, entry.crc32c),
        DType::String => {
            return strings(copy(file, offset, DType::U8, &[size])?.bytes(), &shape, entry.crc32c);
        }
        _ => ensure!(
            count.checked_mul(dtype.size()) == Some(size),
            DataLoss,
            "a {dtype} tensor of shape {shape:?} is stored in {size} bytes"
        ),
    }
    if !may_map {
        let tensor = copy(file, offset, dtype, &shape)?;
        return verify(crc32c(tensor.bytes()), entry.crc32c).map(|()| tensor);
    }
    // TensorFlow does not align tensors, so one that follows strings or bytes may have to be copied.
    let is_kept = size >= MIN_MAPPED_BYTES && offset.is_multiple_of(dtype.size() as u64);
    let mut copy = (!is_kept).then(|| Tensor::zeros(dtype, &shape)).transpose()?;
    let (mapping, mut checksum) = (map(file, offset, size)?, 0);
    for (window, start) in mapping.chunks(WINDOW_BYTES).zip((0..).step_by(WINDOW_BYTES)) {
        // Only a hint: one call costs less than the page faults that it saves.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise_range(memmap2::Advice::PopulateRead, start, window.len());
        checksum = crc32c_append(checksum, window);
        if let Some(copy) = &mut copy {
            copy.bytes_mut()[start..][..window.len()].copy_from_slice(window);
        }
        release(&mapping, start, window.len());
    }
    verify(checksum, entry.crc32c)?;
    copy.map_or_else(|| Tensor::from_owner(dtype, &shape, mapping), Ok)
}

fn copy(mut file: &File, offset: u64, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(dtype, shape)?;
    file.seek(SeekFrom::Start(offset))
        .and_then(|_| file.read_exact(tensor.bytes_mut()))
        .map_err(unreadable)?;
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
    verify(crc32c_append(crc32c(bytemuck::cast_slice(&lengths)), rest), expected)?;
    split_strings(shape, &lengths, rest.get(4..).unwrap_or_default())
}
