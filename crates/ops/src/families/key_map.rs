//! A map from byte strings to numbers, for tables and for the names of features.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};
use kernels::movement::prefetch;

/// A key of up to so many bytes lies in its slot, so that finding it touches no other memory.
const SHORT: usize = 16;
/// How many keys' slots are fetched at once.
const GROUP: usize = 16;

struct Slot {
    /// The key padded with zeros, or where it starts in the text.
    bytes: [u8; SHORT],
    len: u32,
    number: u32,
}

impl Slot {
    #[inline]
    fn key<'a>(&'a self, text: &'a [u8]) -> &'a [u8] {
        let len = self.len as usize;
        self.bytes.get(..len).unwrap_or_else(|| &text[u128::from_le_bytes(self.bytes) as usize..][..len])
    }
}

/// A key that is ready to be sought.
#[derive(Clone, Copy, Default)]
struct Sought<'a> {
    key: &'a [u8],
    /// A short key, padded with zeros.
    padded: u128,
    hash: u64,
}

impl<'a> Sought<'a> {
    #[inline(always)]
    fn new(key: &'a [u8], hasher: &DefaultHashBuilder) -> Self {
        let (len, mut hasher) = (key.len(), hasher.build_hasher());
        // Two loads that overlap take the place of a loop.
        let padded = if let (Some(&head), Some(&tail)) = (key.first_chunk(), key.last_chunk()) {
            let rest = u64::from_le_bytes(tail).unbounded_shr(8 * SHORT.saturating_sub(len) as u32);
            u128::from(u64::from_le_bytes(head)) | u128::from(rest) << 64
        } else if let (Some(&head), Some(&tail)) = (key.first_chunk(), key.last_chunk()) {
            let [head, tail] = [head, tail].map(|half| u64::from(u32::from_le_bytes(half)));
            (head | tail << (8 * (len - 4))).into()
        } else {
            key.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)).into()
        };
        let hash = if len > SHORT {
            hash_long(key, hasher)
        } else {
            hasher.write_u128(padded);
            hasher.finish()
        };
        Self { key, padded, hash }
    }

    #[inline(always)]
    fn is_in(&self, slot: &Slot, text: &[u8]) -> bool {
        slot.len as usize == self.key.len()
            && match self.key.len() {
                ..=SHORT => u128::from_le_bytes(slot.bytes) == self.padded,
                _ => slot.key(text) == self.key,
            }
    }
}

#[inline(never)]
fn hash_long(key: &[u8], mut hasher: impl Hasher) -> u64 {
    hasher.write(key);
    hasher.finish()
}

pub struct KeyMap {
    slots: HashTable<Slot>,
    hasher: DefaultHashBuilder,
    text: Vec<u8>,
}

impl KeyMap {
    pub fn with_capacity(count: usize) -> Self {
        Self { slots: HashTable::with_capacity(count), hasher: Default::default(), text: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    fn find(&self, sought: &Sought) -> Option<u32> {
        // Unlike the table's own `find`, this loop is inlined.
        let mut slots = self.slots.iter_hash(sought.hash);
        loop {
            let slot = slots.next()?;
            if sought.is_in(slot, &self.text) {
                return Some(slot.number);
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<u32> {
        self.find(&Sought::new(key, &self.hasher))
    }

    /// Calls `found` with each index below `count`, and the number of its key. The waits for memory overlap.
    #[inline]
    pub fn get_all<'k>(
        &self,
        count: usize,
        key: impl Fn(usize) -> &'k [u8],
        mut found: impl FnMut(usize, Option<u32>),
    ) {
        if count < 2 {
            return (0..count).for_each(|at| found(at, self.get(key(at))));
        }
        let mut group = [Sought::default(); GROUP];
        for first in (0..count).step_by(GROUP) {
            let group = &mut group[..GROUP.min(count - first)];
            group
                .iter_mut()
                .zip(first..)
                .for_each(|(sought, at)| *sought = Sought::new(key(at), &self.hasher));
            for slot in group.iter().filter_map(|sought| self.slots.iter_hash(sought.hash).next()) {
                prefetch(std::ptr::from_ref(slot).cast(), size_of::<Slot>());
            }
            group.iter().zip(first..).for_each(|(sought, at)| found(at, self.find(sought)));
        }
    }

    pub fn get_or_insert_with(&mut self, key: &[u8], number: impl FnOnce() -> u32) -> &mut u32 {
        let Self { slots, hasher, text } = self;
        let (sought, rehash) =
            (Sought::new(key, hasher), |slot: &Slot| Sought::new(slot.key(text), hasher).hash);
        let slot = slots.entry(sought.hash, |slot| sought.is_in(slot, text), rehash).or_insert_with(|| {
            let mut bytes = sought.padded;
            if key.len() > SHORT {
                bytes = text.len() as u128;
                text.extend_from_slice(key);
            }
            Slot { bytes: bytes.to_le_bytes(), len: key.len() as u32, number: number() }
        });
        &mut slot.into_mut().number
    }

    pub fn remove(&mut self, key: &[u8]) {
        let sought = Sought::new(key, &self.hasher);
        if let Ok(entry) = self.slots.find_entry(sought.hash, |slot| sought.is_in(slot, &self.text)) {
            entry.remove();
        }
    }

    pub fn retain(&mut self, keeps: impl Fn(&[u8]) -> bool) {
        self.slots.retain(|slot| keeps(slot.key(&self.text)));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], u32)> {
        self.slots.iter().map(|slot| (slot.key(&self.text), slot.number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_every_length_are_told_apart() {
        let mut rng = fastrand::Rng::with_seed(3);
        let keys = Vec::from_iter((0..6000).map(|at| Vec::from_iter((0..at % 24).map(|_| rng.u8(..3)))));
        let (mut map, mut expected) = (KeyMap::with_capacity(0), std::collections::HashMap::new());
        for (key, number) in keys[..4000].iter().zip(0..) {
            assert_eq!(map.get_or_insert_with(key, || number), expected.entry(&key[..]).or_insert(number));
        }
        let mut found = Vec::new();
        map.get_all(keys.len(), |at| &keys[at], |_, number| found.push(number));
        assert_eq!(found, Vec::from_iter(keys.iter().map(|key| expected.get(&key[..]).copied())));
        assert_eq!(expected, map.iter().collect());
    }
}
