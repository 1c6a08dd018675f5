//! The file: a header, a manifest, and data that is verified when it is first used.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::{Buf, Bytes};
use crc32c::{crc32c, crc32c_append};
use formats::proto::ferroflow::{Manifest, Span};
use kernels::Threads;
use memmap2::Mmap;
use prost::Message;
use tensor::{DType, Error, Result, Tensor, bail, ensure, error};

/// The version of the format that this release writes, and the highest that it reads.
pub const VERSION: u32 = 1;

/// The magic, the version, a checksum of what follows up to the data, and the sizes of the manifest and the data.
const HEADER_BYTES: usize = 32;
const CHECKED_FROM: usize = 16;
const DATA_ALIGNMENT: usize = 4096;
const SPAN_ALIGNMENT: usize = 64;
const CHUNK_BYTES: usize = 256 << 10;
/// Data up to this size is verified at once, which takes under a millisecond.
const SMALL_BYTES: usize = 4 << 20;

pub struct Container {
    pub manifest: Manifest,
    data: Bytes,
    /// With the place of the data in it.
    mapping: Option<(Arc<Mmap>, usize)>,
    is_verified: Box<[AtomicBool]>,
    threads: Threads,
}

/// Lets tensors and mappings own [`Bytes`].
pub struct Owner<T>(pub T);

impl AsRef<[u8]> for Owner<Tensor> {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl AsRef<[u8]> for Owner<Arc<Mmap>> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Container {
    #[expect(unsafe_code)]
    pub fn open(path: &Path, may_map: bool, threads: Threads) -> Result<Self> {
        let ((mut file, size), failed) = (formats::open(path)?, |cause| Error::io(path, cause));
        let opened = if may_map {
            // SAFETY: It is only read. As with any mapping, the file must not be rewritten in place while the
            // model is loaded; `write` replaces a file, which is harmless.
            let mapping = Arc::new(unsafe { Mmap::map(&file) }.map_err(failed)?);
            Self::parse(Bytes::from_owner(Owner(mapping.clone())), Some(mapping), threads)
        } else {
            let mut copy = Tensor::zeros(DType::U8, &[size as usize])?;
            file.read_exact(copy.bytes_mut()).map_err(failed)?;
            Self::parse(Bytes::from_owner(Owner(copy)), None, threads)
                .and_then(|this| this.verify_all().map(|()| this))
        };
        opened.map_err(|error| error.at(path.display()))
    }

    pub fn parse(file: Bytes, mapping: Option<Arc<Mmap>>, threads: Threads) -> Result<Self> {
        let magic = formats::BUNDLE_MAGIC;
        if !magic.starts_with(&file[..file.len().min(magic.len())]) {
            let is_converted = file.get(1..4) == magic.get(1..4);
            bail!(
                DataLoss,
                "{}",
                if is_converted {
                    "the bundle has been altered, as by a transfer in text mode"
                } else {
                    "it is not a bundle"
                }
            );
        }
        ensure!(
            file.len() >= HEADER_BYTES,
            DataLoss,
            "the bundle is truncated: it has only {} bytes",
            file.len()
        );
        let mut header = &file[magic.len()..HEADER_BYTES];
        let (version, checksum) = (header.get_u32_le(), header.get_u32_le());
        ensure!(
            version <= VERSION,
            FailedPrecondition,
            "the bundle has format {version}, and this release reads up to {VERSION}: it needs a newer Ferroflow"
        );
        let [manifest_bytes, data_bytes] = [(); 2].map(|()| u128::from(header.get_u64_le()));
        let data_start = (HEADER_BYTES as u128 + manifest_bytes).next_multiple_of(DATA_ALIGNMENT as u128);
        let (expected, size) = (data_start + data_bytes, file.len() as u128);
        ensure!(
            size == expected,
            DataLoss,
            "the bundle is {}: it has {size} bytes, and should have {expected}",
            if size < expected { "truncated" } else { "altered" }
        );
        let data_start = data_start as usize;
        ensure!(
            version > 0 && has_checksum(&file[CHECKED_FROM..data_start], checksum),
            DataLoss,
            "the bundle is corrupt: the checksum of its manifest does not match"
        );

        // A copy, so that what has been checked cannot change.
        let manifest: Manifest = formats::proto::decode(
            Bytes::copy_from_slice(&file[HEADER_BYTES..][..manifest_bytes as usize]),
            "manifest",
        )?;
        let data = file.slice(data_start..);
        ensure!(
            manifest.checksums.len() == data.len().div_ceil(CHUNK_BYTES),
            DataLoss,
            "the bundle lacks checksums for its data"
        );
        let is_verified = manifest.checksums.iter().map(|_| AtomicBool::new(false)).collect();
        let this = Self {
            manifest,
            data,
            mapping: mapping.map(|mapping| (mapping, data_start)),
            is_verified,
            threads,
        };
        if this.data.len() <= SMALL_BYTES {
            this.verify_all()?;
        }
        Ok(this)
    }

    pub fn verify_all(&self) -> Result<()> {
        self.verify(0..self.data.len(), false)
    }

    /// Verified bytes. Unless they are `for_dense_use`, those of a large span stay out of memory until they are read.
    pub fn read(&self, span: Option<Span>, for_dense_use: bool) -> Result<Bytes> {
        let Span { offset, size } = span.unwrap_or_default();
        ensure!(
            offset.saturating_add(size) <= self.data.len() as u64,
            DataLoss,
            "{size} bytes from {offset} lie outside the bundle"
        );
        let range = offset as usize..(offset + size) as usize;
        self.verify(range.clone(), for_dense_use).map(|()| self.data.slice(range))
    }

    fn verify(&self, range: Range<usize>, for_dense_use: bool) -> Result<()> {
        let chunks = range.start / CHUNK_BYTES..range.end.div_ceil(CHUNK_BYTES);
        let unverified = || chunks.clone().filter(|&chunk| !self.is_verified[chunk].load(Relaxed));
        let (pending, keeps_pages) =
            (Vec::from_iter(unverified()), for_dense_use || range.len() <= SMALL_BYTES);
        // Under a few chunks, starting the pool costs more than it saves.
        let threads = if pending.len() > 8 { self.threads } else { Threads::ONE };
        threads.for_each(pending.len(), |index| {
            let (chunk, start) = (pending[index], pending[index] * CHUNK_BYTES);
            let bytes = &self.data[start..self.data.len().min(start + CHUNK_BYTES)];
            self.advise(start, bytes.len(), true);
            self.is_verified[chunk].fetch_or(has_checksum(bytes, self.manifest.checksums[chunk]), Relaxed);
            if !keeps_pages {
                self.advise(start, bytes.len(), false);
            }
        });
        unverified().next().map_or(Ok(()), |chunk| {
            Err(error!(
                DataLoss,
                "the bundle is corrupt: the checksum of its data from byte {} does not match",
                chunk * CHUNK_BYTES
            ))
        })
    }

    /// Only hints: one call costs less than the page faults that it saves, and a table should cost memory only for
    /// the rows that are used.
    #[cfg_attr(target_os = "linux", expect(unsafe_code))]
    fn advise(&self, start: usize, size: usize, is_needed: bool) {
        #[cfg(target_os = "linux")]
        if let Some((mapping, data_start)) = &self.mapping {
            _ = match is_needed {
                true => mapping.advise_range(memmap2::Advice::PopulateRead, data_start + start, size),
                // SAFETY: The mapping is a read-only view of a file, so a dropped page comes back the same.
                false => unsafe {
                    mapping.unchecked_advise_range(
                        memmap2::UncheckedAdvice::DontNeed,
                        data_start + start,
                        size,
                    )
                },
            };
        }
    }
}

/// The data of a bundle that is being made.
#[derive(Default)]
pub struct Data {
    pieces: Vec<Bytes>,
    size: usize,
}

impl Data {
    pub fn append(&mut self, bytes: Bytes) -> Span {
        let offset = self.size.next_multiple_of(SPAN_ALIGNMENT);
        let span = Span { offset: offset as u64, size: bytes.len() as u64 };
        self.pieces.push(Bytes::from_static(&[0; SPAN_ALIGNMENT]).slice(..offset - self.size));
        self.size = offset + bytes.len();
        self.pieces.push(bytes);
        span
    }

    /// Writes the file in one step, with the checksums added to the manifest.
    pub fn write(&self, mut manifest: Manifest, path: &Path) -> Result<()> {
        let mut done = 0;
        manifest.checksums = vec![0; self.size.div_ceil(CHUNK_BYTES)];
        for mut rest in self.pieces.iter().map(|piece| &piece[..]) {
            while let Some(part) = rest
                .split_off(..rest.len().min(CHUNK_BYTES - done % CHUNK_BYTES))
                .filter(|part| !part.is_empty())
            {
                let checksum = &mut manifest.checksums[done / CHUNK_BYTES];
                (*checksum, done) = (crc32c_append(*checksum, part), done + part.len());
            }
        }
        let sizes = [manifest.encoded_len(), self.size].map(|size| (size as u64).to_le_bytes());
        let mut checked = [sizes.as_flattened(), &manifest.encode_to_vec()].concat();
        checked.resize((CHECKED_FROM + checked.len()).next_multiple_of(DATA_ALIGNMENT) - CHECKED_FROM, 0);
        let head = [formats::BUNDLE_MAGIC, &VERSION.to_le_bytes(), &crc32c(&checked).to_le_bytes(), &checked]
            .concat();
        formats::stream_atomically(path, &mut |file: &mut File| -> io::Result<()> {
            let mut out = BufWriter::with_capacity(2 << 20, file);
            out.write_all(&head)?;
            self.pieces.iter().try_for_each(|piece| out.write_all(piece))?;
            out.flush()
        })
    }
}

fn has_checksum(bytes: &[u8], checksum: u32) -> bool {
    // A fuzzer cannot forge one, and a person can.
    cfg!(fuzzing) || crc32c(bytes) == checksum
}
