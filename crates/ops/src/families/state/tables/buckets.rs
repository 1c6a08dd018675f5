//! The layout of a `MutableDenseHashTable`. TensorFlow exports and imports its buckets as they lie, so a
//! checkpoint must have each key where TensorFlow's probing finds it.

use tensor::{DType, Result, Tensor, ensure};

use super::entries::{Keys, string_parts};
use crate::families::hashing::fingerprint::murmur;

/// More than a table of this kind could export within the limit of a tensor.
const MAX_BUCKETS: usize = 1 << 32;

#[derive(Clone)]
pub(super) struct Buckets {
    pub count: usize,
    max_load: f32,
    /// The keys that mark an empty bucket and a deleted one.
    pub markers: Vec<Vec<u8>>,
}

impl Buckets {
    pub fn new(count: usize, max_load: f32, markers: &[&Tensor]) -> Result<Self> {
        ensure!(max_load > 0.0 && max_load < 1.0, "max_load_factor must be between 0 and 1, got {max_load}");
        let shape = markers[0].shape();
        ensure!(shape.len() <= 1 && !markers[0].is_empty(), "the empty key cannot have shape {shape:?}");
        if let [empty, deleted] = markers {
            ensure!(
                deleted.shape() == shape,
                "the deleted key has shape {:?}, not {shape:?}",
                deleted.shape()
            );
            ensure!(empty != deleted, "the empty key and the deleted key are both {empty:?}");
        }
        let markers = markers.iter().map(|key| Keys::new(key, key.len()).get(0, &mut Vec::new()).to_vec());
        Self { count, max_load, markers: markers.collect() }.with_count(count)
    }

    pub fn with_count(&self, count: usize) -> Result<Self> {
        let is_valid = (4..=MAX_BUCKETS).contains(&count) && count.is_power_of_two();
        ensure!(is_valid, "the number of buckets must be a power of 2 from 4 to {MAX_BUCKETS}, got {count}");
        Ok(Self { count, ..self.clone() })
    }

    pub fn empty_key(&self) -> &[u8] {
        &self.markers[0]
    }

    pub fn is_marker(&self, key: &[u8]) -> bool {
        self.markers.iter().any(|marker| marker == key)
    }

    pub fn check(&self, keys: Keys) -> Result<()> {
        let mut scratch = Vec::new();
        let has_marker = (0..keys.count).any(|at| self.is_marker(keys.get(at, &mut scratch)));
        ensure!(!has_marker, "the table's empty key and deleted key cannot be used as keys");
        Ok(())
    }

    pub fn reserve(&mut self, entries: usize) {
        while entries as f32 > self.count as f32 * self.max_load && self.count < MAX_BUCKETS {
            self.count *= 2;
        }
    }

    /// The bucket of each key.
    pub fn place(&self, keys: &[&[u8]], dtype: DType, width: usize) -> Vec<usize> {
        let mut is_taken = vec![false; self.count];
        let place = |key: &&[u8]| {
            let (mut bucket, mut probes) = (hash(key, dtype, width) as usize % self.count, 0);
            while std::mem::replace(&mut is_taken[bucket], true) {
                probes += 1;
                bucket = (bucket + probes) % self.count;
            }
            bucket
        };
        keys.iter().map(place).collect()
    }
}

fn hash(key: &[u8], dtype: DType, width: usize) -> u64 {
    let parts: Vec<u64> = match dtype {
        DType::String => string_parts(key, width).map(murmur).collect(),
        DType::I32 => key.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes) as u64).collect(),
        _ => key.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).collect(),
    };
    let combine = |a: u64, b: &u64| {
        a ^ b.wrapping_add(0x9e37_79b9_7f4a_7800).wrapping_add(a << 10).wrapping_add(a >> 4)
    };
    if let [only] = parts[..] { only } else { parts.iter().fold(0, combine) }
}
