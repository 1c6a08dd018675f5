//! TensorFlow's V2 checkpoints, or tensor bundles: an index, and data files that it points into.

mod data;
mod slice;
mod table;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use tensor::{DType, Result, Shape, Tensor, bail, element_count, ensure, error};

use self::slice::Slice;
use crate::proto::bundle_header_proto::Endianness;
use crate::proto::{self, BundleEntryProto, BundleHeaderProto};
use crate::tensor_proto::full_shape;
use crate::{ReadScope, files};

/// A checkpoint's index. Data is read only when asked for, and large tensors are mapped, not copied.
#[derive(Debug)]
pub struct Checkpoint {
    prefix: PathBuf,
    scope: Option<ReadScope>,
    shards: i32,
    entries: HashMap<Vec<u8>, Bytes>,
}

impl Checkpoint {
    /// Opens the checkpoint whose index is `PREFIX.index`.
    pub fn open(prefix: &Path) -> Result<Self> {
        Self::open_within(prefix, None)
    }

    pub(crate) fn open_within(prefix: &Path, scope: Option<ReadScope>) -> Result<Self> {
        let mut checkpoint = Self { prefix: prefix.into(), scope, shards: 0, entries: HashMap::new() };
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
        let bytes = files::read(&checkpoint.file("index")?)?;
        checkpoint.load_index(bytes.into()).map_err(|error| error.at(index.display()))?;
        Ok(checkpoint)
    }

    fn load_index(&mut self, bytes: Bytes) -> Result<()> {
        self.entries = table::read(&bytes)?;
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

    fn file(&self, extension: &str) -> Result<PathBuf> {
        let path = self.prefix.with_added_extension(extension);
        self.scope.as_ref().map(|scope| scope.resolve(&path)).transpose()?;
        Ok(path)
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
            values = Tensor::with_common_text(&values.iter().chain([&tensor]).collect::<Vec<_>>())?;
            tensor = values[parts.len()].duplicate()?;
        }
        for ((slice, _), values) in parts.iter().zip(values) {
            wanted.copy_from(tensor.bytes_mut(), slice, &values);
        }
        Ok(tensor)
    }

    fn read_stored(&self, entry: &BundleEntryProto) -> Result<Tensor> {
        // The count in the name tells this checkpoint's shards from stale ones beside them.
        let path = self.file(&format!("data-{:05}-of-{:05}", entry.shard_id, self.shards))?;
        let (file, size) = files::open(&path)?;
        data::read(file, size, entry).map_err(|error| error.at(path.display()))
    }
}

/// A V1 checkpoint is one file named by the prefix alone, or shards such as `PREFIX-00000-of-00001`.
fn is_v1(prefix: &Path) -> bool {
    let first_shard = format!("{}-00000-of-", prefix.file_name().unwrap_or_default().display());
    let mut siblings =
        prefix.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    prefix.is_file() || siblings.any(|entry| entry.file_name().to_string_lossy().starts_with(&first_shard))
}

/// CRC-32C, which files store masked.
struct Checksum(Digest);

impl Checksum {
    fn new() -> Self {
        Self(Digest::new(CrcAlgorithm::Crc32Iscsi))
    }

    fn add(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.update(bytes);
        self
    }

    fn verify(&self, stored: u32) -> Result<()> {
        let masked = (self.0.finalize() as u32).rotate_right(15).wrapping_add(0xa282_ead8);
        ensure!(masked == stored, DataLoss, "the file is corrupt: a checksum does not match");
        Ok(())
    }
}
