//! The hash functions whose values models have stored in their weights.

use std::num::Wrapping;

use siphasher::sip::SipHasher24;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xc3a5_c85c_97cb_3127);
const K1: Word = Wrapping(0xb492_b66f_be98_f273);
const K2: Word = Wrapping(0x9ae1_6a3b_2f90_404f);
const MURMUR: Word = Wrapping(0xc6a4_a793_5bd1_e995);

/// The little-endian number in `N` bytes.
#[inline]
fn read<const N: usize>(bytes: &[u8], at: usize) -> Word {
    let mut word = [0; 8];
    word[..N].copy_from_slice(&bytes[at..at + N]);
    Wrapping(u64::from_le_bytes(word))
}

#[inline]
fn rotate(word: Word, bits: u32) -> Word {
    Wrapping(word.0.rotate_right(bits))
}

#[inline]
fn mix(word: Word) -> Word {
    word ^ (word >> 47)
}

#[inline]
fn merge(u: Word, v: Word, factor: Word) -> Word {
    mix((v ^ mix((u ^ v) * factor)) * factor) * factor
}

/// FarmHash's `Fingerprint64`.
#[inline]
pub fn fingerprint(bytes: &[u8]) -> u64 {
    let (len, size) = (bytes.len(), Wrapping(bytes.len() as u64));
    let (word, factor) = (|at| read::<8>(bytes, at), K2 + size + size);
    let fold = |[a, b, c, d]: [Word; 4], salt: Word| {
        let sum = rotate(a + b, 43) + rotate(c, 30) + d;
        (sum, merge(sum, a + rotate(b + salt, 18) + c, factor))
    };
    let ends = |first: Word| [word(0) * first, word(8), word(len - 8) * factor, word(len - 16) * K2];
    let hash = match len {
        0 => K2,
        1..4 => {
            let [first, middle, last] = [0, len / 2, len - 1].map(|at| read::<1>(bytes, at));
            mix(((first + (middle << 8)) * K2) ^ ((size + (last << 2)) * K0)) * K2
        }
        4..8 => merge(size + (read::<4>(bytes, 0) << 3), read::<4>(bytes, len - 4), factor),
        8..=16 => {
            let (a, b) = (word(0) + K2, word(len - 8));
            merge(rotate(b, 37) * factor + a, (rotate(a, 25) + b) * factor, factor)
        }
        17..=32 => fold(ends(K1), K2).1,
        33..=64 => {
            let (y, z) = fold(ends(K2), K2);
            let middle =
                [word(16) * factor, word(24), (y + word(len - 32)) * factor, (z + word(len - 24)) * factor];
            fold(middle, word(0) * K2).1
        }
        _ => fingerprint_long(bytes),
    };
    hash.0
}

fn fingerprint_long(bytes: &[u8]) -> Word {
    struct State {
        x: Word,
        y: Word,
        z: Word,
        v: [Word; 2],
        w: [Word; 2],
    }

    fn absorb(half: &[u8], a: Word, b: Word) -> [Word; 2] {
        let [first, second, third, last] = [0, 8, 16, 24].map(|at| read::<8>(half, at));
        let (start, end) = (a + first, a + first + second + third);
        [end + last, rotate(b + start + last, 21) + rotate(end, 44) + start]
    }

    fn round(State { x, y, z, v, w }: State, block: &[u8], factor: Word, weight: Word) -> State {
        let word = |at| read::<8>(block, at);
        let x = (rotate(x + y + v[0] + word(8), 37) * factor) ^ (w[1] * weight);
        let y = rotate(y + v[1] + word(48), 42) * factor + v[0] * weight + word(40);
        let z = rotate(z + w[0], 33) * factor;
        let v = absorb(block, v[1] * factor, x + w[0]);
        State { x: z, y, z: x, v, w: absorb(&block[32..], z + w[1], y + word(16)) }
    }

    let (seed, zeros) = (Wrapping(81), [Wrapping(0); 2]);
    let y = seed * K1 + Wrapping(113);
    let z = mix(y * K2 + Wrapping(113)) * K2;
    let start = State { x: seed * K2 + read::<8>(bytes, 0), y, z, v: zeros, w: zeros };
    // The last round takes the last 64 bytes, even where they are a whole block.
    let blocks = bytes[..bytes.len() - 1].chunks_exact(64);
    let left_over = Wrapping(blocks.remainder().len() as u64);
    let mut state = blocks.fold(start, |state, block| round(state, block, K1, Wrapping(1)));
    let factor = K1 + ((state.z & Wrapping(0xff)) << 1);
    state.w[0] += left_over;
    state.v[0] += state.w[0];
    state.w[0] += state.v[0];
    let State { x, y, z, v, w } = round(state, &bytes[bytes.len() - 64..], factor, Wrapping(9));
    merge(merge(v[0], w[0], factor) + mix(y) * K0 + z, merge(v[1], w[1], factor) + x, factor)
}

/// TensorFlow's `FingerprintCat64`.
#[inline]
pub fn combine(first: u64, second: u64) -> u64 {
    let joined = Wrapping(first) ^ MURMUR ^ (mix(Wrapping(second) * MURMUR) * MURMUR);
    mix(mix(joined * MURMUR) * MURMUR).0
}

/// MurmurHash64A with TensorFlow's seed.
pub fn murmur(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let start = Wrapping(0xde_cafc_affe) ^ (Wrapping(bytes.len() as u64) * MURMUR);
    let mut hash =
        words.iter().fold(start, |hash, word| (hash ^ (mix(read::<8>(word, 0) * MURMUR) * MURMUR)) * MURMUR);
    if !tail.is_empty() {
        hash = (hash ^ Wrapping(tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))) * MURMUR;
    }
    mix(mix(hash) * MURMUR).0
}

pub fn keyed(key: [i64; 2], bytes: &[u8]) -> u64 {
    SipHasher24::new_with_keys(key[0] as u64, key[1] as u64).hash(bytes)
}
