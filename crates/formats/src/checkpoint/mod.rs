//! TensorFlow's V2 checkpoints, or tensor bundles: an index, and data files that it points into.

mod data;
mod slice;
mod table;
mod v1;
pub(crate) mod write;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tensor::{DType, Result, Shape, Tensor, bail, element_count, ensure, error};

use self::slice::Slice;
pub use self::v1::read_v1_checkpoint;
use crate::proto::bundle_header_proto::Endianness;
use crate::proto::{self, BundleEntryProto, BundleHeaderProto};
use crate::tensor_proto::full_shape;
use crate::{ReadScope, files};

/// Descriptors are scarce, so further shards are opened for each read.
const MAX_OPEN_SHARDS: i32 = 64;

/// A checkpoint's index. Data is read only when asked for, and large tensors are mapped, not copied.
#[derive(Debug)]
pub struct Checkpoint {
    prefix: PathBuf,
    scope: Option<ReadScope>,
    shards: i32,
    /// Opened with the index, so that they can be read even after the folder is replaced or removed.
    open_shards: Vec<Result<Arc<File>>>,
    index: Bytes,
    entries: HashMap<Vec<u8>, Bytes>,
    /// Set if tensors are read and never mapped. It guards the positions of the shards.
    copying: Option<Mutex<()>>,
}

impl Checkpoint {
    /// Opens the checkpoint whose index is `PREFIX.index`.
    pub fn open(prefix: &Path) -> Result<Self> {
        Self::open_within(prefix, None)
    }

    pub(crate) fn open_within(prefix: &Path, scope: Option<ReadScope>) -> Result<Self> {
        let mut checkpoint = Self {
            prefix: prefix.into(),
            scope,
            shards: 0,
            open_shards: Vec::new(),
            index: Bytes::new(),
            entries: HashMap::new(),
            copying: None,
        };
        let index = prefix.with_added_extension("index");
        if index.symlink_metadata().is_err() {
            ensure!(
                !is_v1(prefix),
                Unimplemented,
                "{}: this checkpoint has the V1 format of TensorFlow 0.11: save it again with a later release",
                prefix.display()
            );
            bail!(NotFound, "{}: the checkpoint's index is missing", index.display());
        }
        let bytes = files::read(checkpoint.permit(&index)?)?;
        checkpoint.load_index(bytes.into()).map_err(|error| error.at(index.display()))?;
        let first_shards = 0..checkpoint.shards.min(MAX_OPEN_SHARDS);
        checkpoint.open_shards = first_shards.map(|shard| checkpoint.open_shard(shard)).collect();
        Ok(checkpoint)
    }

    /// Gives only tensors with memory of their own, which nothing that befalls the files can harm.
    pub fn unmapped(self) -> Self {
        Self { copying: Some(Mutex::default()), ..self }
    }

    fn load_index(&mut self, bytes: Bytes) -> Result<()> {
        (self.entries, self.index) = (table::read(&bytes)?, bytes);
        let header = self.entries.remove(&[][..]).ok_or_else(|| error!(DataLoss, "it has no header"))?;
        let header: BundleHeaderProto = proto::decode(header, "checkpoint header")?;
        ensure!(
            header.endianness() == Endianness::Little,
            Unimplemented,
            "big-endian checkpoints are not supported"
        );
        self.shards = header.num_shards;
        Ok(())
    }

    fn permit<'a>(&self, path: &'a Path) -> Result<&'a Path> {
        self.scope.as_ref().map(|scope| scope.resolve(path)).transpose()?;
        Ok(path)
    }

    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    pub(crate) fn has_index(&self, bytes: &[u8]) -> bool {
        self.index == bytes
    }

    fn shard_path(&self, shard: i32) -> PathBuf {
        shard_path(&self.prefix, shard, self.shards)
    }

    fn open_shard(&self, shard: i32) -> Result<Arc<File>> {
        Ok(files::open(self.permit(&self.shard_path(shard))?)?.0.into())
    }

    /// The names of the stored tensors, in order.
    pub fn keys(&self) -> Vec<&str> {
        let names = self.entries.keys().filter(|key| key.first() != Some(&0));
        let mut names: Vec<_> = names.filter_map(|key| str::from_utf8(key).ok()).collect();
        names.sort_unstable();
        names
    }

    /// The type and shape that [`Self::read`] would give, from the index alone.
    pub fn describe(&self, key: &str, slice: &str) -> Result<(DType, Shape)> {
        let describe = || {
            let (entry, shape) = self.entry(key.as_bytes())?;
            Ok((proto::dtype(entry.dtype)?, Slice::parse(slice, &shape)?.shape()))
        };
        self.about(key, describe())
    }

    /// Reads and verifies a tensor. `slice` is empty for all of it, or as in RestoreV2's `shape_and_slices`.
    pub fn read(&self, key: &str, slice: &str) -> Result<Tensor> {
        self.about(key, self.read_slice(key, slice))
    }

    /// As [`Self::read`], refusing a tensor of another type.
    pub fn read_as(&self, key: &str, slice: &str, dtype: DType) -> Result<Tensor> {
        let (stored, _) = self.describe(key, slice)?;
        ensure!(
            stored == dtype,
            "tensor {key:?} of checkpoint {} is {stored}, not {dtype}",
            self.prefix.display()
        );
        self.read(key, slice)
    }

    fn about<T>(&self, key: &str, result: Result<T>) -> Result<T> {
        result
            .map_err(|error| error.at(format_args!("tensor {key:?} of checkpoint {}", self.prefix.display())))
    }

    fn entry(&self, key: &[u8]) -> Result<(BundleEntryProto, Shape)> {
        let bytes = self.entries.get(key).ok_or_else(|| error!(NotFound, "it is not in the index"))?;
        let entry: BundleEntryProto = proto::decode(bytes.clone(), "checkpoint entry")?;
        let shape = full_shape(entry.shape.as_ref())?;
        element_count(&shape)?;
        Ok((entry, shape))
    }

    fn read_slice(&self, key: &str, slice: &str) -> Result<Tensor> {
        let (entry, shape) = self.entry(key.as_bytes())?;
        let (dtype, wanted) = (proto::dtype(entry.dtype)?, Slice::parse(slice, &shape)?);
        let mut parts = Vec::new();
        for stored in &entry.slices {
            let slice = Slice::stored(stored, &shape)?;
            if wanted.intersect(&slice).count() > 0 {
                let (part, shape) = self.entry(&slice::key(key, stored))?;
                ensure!(
                    part.dtype == entry.dtype && shape == slice.shape(),
                    DataLoss,
                    "a slice does not fit it"
                );
                parts.push((slice, part));
            }
        }
        if entry.slices.is_empty() {
            parts.push((Slice::parse("", &shape)?, entry));
        }
        wanted.check_covered(parts.iter().map(|(slice, _)| slice))?;

        let mut values =
            parts.iter().map(|(_, entry)| self.read_stored(entry)).collect::<Result<Vec<_>>>()?;
        if matches!(&parts[..], [(slice, _)] if *slice == wanted) {
            return Ok(values.remove(0));
        }
        let mut tensor = Tensor::zeros(dtype, &wanted.shape())?;
        if dtype == DType::String {
            // The target joins the parts in one text, so that its spans can be copied from theirs.
            values = Tensor::with_common_payload(&values.iter().chain([&tensor]).collect::<Vec<_>>())?;
            tensor = values[parts.len()].duplicate()?;
        }
        for ((slice, _), values) in parts.iter().zip(values) {
            wanted.copy_from(tensor.bytes_mut(), slice, &values);
        }
        Ok(tensor)
    }

    fn read_stored(&self, entry: &BundleEntryProto) -> Result<Tensor> {
        let shard = entry.shard_id;
        let file = self.open_shards.get(shard as usize).cloned().unwrap_or_else(|| self.open_shard(shard))?;
        let turn = self.copying.as_ref().map(Mutex::lock);
        data::read(&file, entry, turn.is_none()).map_err(|error| error.at(self.shard_path(shard).display()))
    }
}

/// A V1 checkpoint is one file named by the prefix alone, or shards such as `PREFIX-00000-of-00001`.
fn is_v1(prefix: &Path) -> bool {
    let first_shard = format!("{}-00000-of-", prefix.file_name().unwrap_or_default().display());
    let mut siblings =
        prefix.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    prefix.is_file() || siblings.any(|entry| entry.file_name().to_string_lossy().starts_with(&first_shard))
}

/// The count in the name tells a checkpoint's shards from stale ones beside them.
fn shard_path(prefix: &Path, shard: i32, shards: i32) -> PathBuf {
    prefix.with_added_extension(format!("data-{shard:05}-of-{shards:05}"))
}

/// The form in which files store a CRC-32C.
fn masked(checksum: u32) -> u32 {
    checksum.rotate_right(15).wrapping_add(0xa282_ead8)
}

pub(crate) fn verify(checksum: u32, stored: u32) -> Result<()> {
    // A fuzzer cannot forge one, and a person can.
    ensure!(
        masked(checksum) == stored || cfg!(fuzzing),
        DataLoss,
        "the file is corrupt: a checksum does not match"
    );
    Ok(())
}
