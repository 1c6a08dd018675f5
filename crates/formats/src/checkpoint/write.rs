//! Writes and merges checkpoints. The index is replaced last, and in one step, so a reader sees either the
//! old checkpoint or the new one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crc32c::{crc32c, crc32c_append};
use prost::Message;
use prost::encoding::encode_varint;
use tempfile::NamedTempFile;
use tensor::{DType, Error, Result, Shape, Tensor, bail, ensure};

use super::slice::{self, Slice};
use super::{Checkpoint, masked, shard_path, table};
use crate::proto::tensor_shape_proto::Dim;
use crate::proto::{self, BundleEntryProto, BundleHeaderProto, TensorShapeProto, VersionDef};
use crate::tensor_proto::plain_bytes;

/// Lets a reader map each tensor in place.
const ALIGNMENT: usize = 64;

#[derive(Default)]
struct Index(BTreeMap<Vec<u8>, BundleEntryProto>);

impl Index {
    /// Entries of one name must list slices of one tensor.
    fn add(&mut self, key: Vec<u8>, entry: BundleEntryProto) -> Result<()> {
        match self.0.entry(key) {
            Entry::Vacant(vacant) => _ = vacant.insert(entry),
            Entry::Occupied(mut occupied) => {
                let (name, old) = (occupied.key().escape_ascii().to_string(), occupied.get_mut());
                ensure!(!old.slices.is_empty() && !entry.slices.is_empty(), "\"{name}\" is saved twice");
                let agree = (old.dtype, &old.shape) == (entry.dtype, &entry.shape);
                ensure!(agree, "the slices of \"{name}\" differ in their type or their full shape");
                old.slices.extend(entry.slices);
            }
        }
        Ok(())
    }

    /// Moves the data files into place, and then writes the index.
    fn publish(self, prefix: &Path, data: &[PathBuf]) -> Result<()> {
        // The names of data files hold their number. With another number, an empty file making it up, those of
        // the old checkpoint stay until its index is gone.
        let old = Checkpoint::open(prefix).map_or(0, |old| old.shards);
        let shards = data.len() as i32 + i32::from(data.len() as i32 == old);
        for shard in 0..shards {
            let target = shard_path(prefix, shard, shards);
            let empty;
            let source = match data.get(shard as usize) {
                Some(source) => source,
                None => {
                    empty = temporary(prefix)?;
                    empty.path()
                }
            };
            fs::rename(source, &target).map_err(|cause| Error::io(source, cause))?;
        }
        let header = BundleHeaderProto {
            num_shards: shards,
            endianness: 0,
            version: Some(VersionDef { producer: 1 }),
        };
        let entries = self.0.into_iter().map(|(key, entry)| (key, entry.encode_to_vec()));
        let bytes = table::encode([(Vec::new(), header.encode_to_vec())].into_iter().chain(entries))?;
        let (mut file, path) = (temporary(prefix)?, prefix.with_added_extension("index"));
        let written = file.write_all(&bytes).and_then(|()| file.as_file().sync_all());
        written.and_then(|()| Ok(file.persist(&path)?)).map_err(|cause| Error::io(&path, cause))?;
        let stale = (0..old).map(|shard| fs::remove_file(shard_path(prefix, shard, old)));
        stale.take_while(Result::is_ok).for_each(drop);
        Ok(())
    }
}

/// A new file beside the checkpoint, with the permissions of any other.
fn temporary(prefix: &Path) -> Result<NamedTempFile> {
    let folder = prefix.parent().unwrap_or(prefix);
    let create = |()| tempfile::Builder::new().make_in(folder, |path| File::create_new(path));
    fs::create_dir_all(folder).and_then(create).map_err(|cause| Error::io(folder, cause))
}

fn describe(dtype: DType, shape: &[usize]) -> BundleEntryProto {
    let dim = shape.iter().map(|&size| Dim { size: size as i64 }).collect();
    let shape = Some(TensorShapeProto { dim, unknown_rank: false });
    BundleEntryProto { dtype: dtype as i32, shape, ..Default::default() }
}

/// A tensor as a data file holds it, and its checksum.
fn stored(tensor: &Tensor) -> Result<(bytes::Bytes, u32)> {
    let Ok(strings) = tensor.strings() else {
        return plain_bytes(tensor).map(|bytes| (bytes.clone(), crc32c(&bytes)));
    };
    let (lengths, mut bytes) =
        (Vec::from_iter(strings.clone().map(|string| string.len() as u32)), Vec::new());
    lengths.iter().for_each(|&length| encode_varint(length.into(), &mut bytes));
    let (of_lengths, start) = (crc32c(bytemuck::cast_slice(&lengths)), bytes.len());
    bytes.extend(masked(of_lengths).to_le_bytes());
    strings.for_each(|string| bytes.extend_from_slice(string));
    let checksum = crc32c_append(of_lengths, &bytes[start..]);
    Ok((bytes.into(), checksum))
}

/// Saves tensors, each with its name and a slice as in SaveV2's `shape_and_slices`. `prefix` is absolute.
pub(crate) fn save(prefix: &Path, tensors: &[(&str, &str, &Tensor)]) -> Result<()> {
    let failed = |cause: io::Error| Error::io(prefix, cause);
    let data = temporary(prefix)?;
    let (mut writer, mut index, mut end) = (BufWriter::new(data.as_file()), Index::default(), 0_usize);
    for &(name, spec, tensor) in tensors {
        ensure!(!name.is_empty(), "a saved tensor needs a name");
        let mut key = name.as_bytes().to_vec();
        if let Some((sizes, _)) = spec.rsplit_once(' ') {
            let whole: Shape = sizes.split(' ').filter_map(|size| size.parse().ok()).collect();
            let part = Slice::parse(spec, &whole)?;
            ensure!(
                *part.shape() == *tensor.shape(),
                "{name:?} has shape {:?}, unlike its slice {spec:?}",
                tensor.shape()
            );
            if part.shape() != whole {
                let part = part.to_proto(&whole);
                let own_key = slice::key(name, &part);
                let whole = BundleEntryProto { slices: vec![part], ..describe(tensor.dtype(), &whole) };
                index.add(std::mem::replace(&mut key, own_key), whole)?;
            }
        } else if !spec.is_empty() {
            bail!("{spec:?} is not a shape and a slice");
        }
        let ((bytes, checksum), offset) = (stored(tensor)?, end.next_multiple_of(ALIGNMENT));
        writer
            .write_all(&[0; ALIGNMENT][..offset - end])
            .and_then(|()| writer.write_all(&bytes))
            .map_err(failed)?;
        end = offset + bytes.len();
        let (offset, size, crc32c) = (offset as i64, bytes.len() as i64, masked(checksum));
        index.add(
            key,
            BundleEntryProto { offset, size, crc32c, ..describe(tensor.dtype(), tensor.shape()) },
        )?;
    }
    writer.flush().and_then(|()| data.as_file().sync_all()).map_err(failed)?;
    index.publish(prefix, &[data.path().into()])
}

/// Makes one checkpoint of several, whose files it takes. `prefix` is absolute.
pub(crate) fn merge(parts: &[Checkpoint], prefix: &Path) -> Result<()> {
    let (mut index, mut data) = (Index::default(), Vec::new());
    for part in parts {
        ensure!(part.prefix != prefix, "{}: a checkpoint cannot be merged into itself", prefix.display());
        for (key, bytes) in &part.entries {
            let mut entry: BundleEntryProto = proto::decode(bytes.clone(), "checkpoint entry")?;
            entry.shard_id =
                entry.shard_id.saturating_add(if entry.slices.is_empty() { data.len() as i32 } else { 0 });
            index.add(key.clone(), entry)?;
        }
        for shard in 0..part.shards {
            part.open_shard(shard)?;
            data.push(part.shard_path(shard));
        }
    }
    temporary(prefix)?;
    index.publish(prefix, &data)?;
    parts.iter().for_each(|part| _ = fs::remove_file(part.prefix.with_added_extension("index")));
    Ok(())
}
