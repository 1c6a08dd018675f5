//! Philox 4x32 with ten rounds (Salmon et al., 2011), and how TensorFlow makes floats of its words.

use std::f64::consts::TAU;

/// A key, and a place in its sequence of blocks.
#[derive(Clone, Copy)]
pub struct Philox {
    pub key: u64,
    pub counter: u128,
}

impl Philox {
    /// The generator of an op with the attributes `seed` and `seed2`.
    pub fn seeded(seed: u64, seed2: u64) -> Self {
        Self { key: seed, counter: u128::from(seed2) << 64 }
    }

    /// The generator of a stateless op, whose seeds are scrambled first.
    pub fn scrambled(seed: u64, seed2: u64) -> Self {
        let counter = u128::from(seed) | u128::from(seed2) << 64;
        let [a, b, c, d] = Self { key: 0x0246_1e29_3ec8_f720, counter }.block();
        Self::seeded(wide(a, b), wide(c, d))
    }

    #[inline]
    pub fn skip(self, blocks: u64) -> Self {
        Self { counter: self.counter.wrapping_add(blocks.into()), ..self }
    }

    /// The next four words.
    #[inline]
    pub fn block(&mut self) -> [u32; 4] {
        let mut words = [0, 32, 64, 96].map(|shift| (self.counter >> shift) as u32);
        let mut key = [self.key as u32, (self.key >> 32) as u32];
        for _ in 0..10 {
            let (low, high) = (u64::from(words[0]) * 0xd251_1f53, u64::from(words[2]) * 0xcd9e_8d57);
            words = [
                (high >> 32) as u32 ^ words[1] ^ key[0],
                high as u32,
                (low >> 32) as u32 ^ words[3] ^ key[1],
                low as u32,
            ];
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        *self = self.skip(1);
        words
    }

    /// The words one by one, without end.
    pub fn words(mut self) -> impl Iterator<Item = u32> {
        std::iter::repeat_with(move || self.block()).flatten()
    }
}

#[inline]
pub fn wide(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// In `[0, 1)`: the word's low bits are the fraction of a number in `[1, 2)`.
#[inline]
pub fn unit_f32(word: u32) -> f32 {
    f32::from_bits(1_f32.to_bits() | word & 0x7f_ffff) - 1.0
}

#[inline]
pub fn units_f64([a, b, c, d]: [u32; 4]) -> [f64; 2] {
    [(a, b), (c, d)].map(|(high, low)| f64::from_bits(1_f64.to_bits() | wide(low, high & 0xf_ffff)) - 1.0)
}

/// The least number whose logarithm the Box-Muller transform takes.
const FLOOR: f64 = 1e-7;

#[inline]
pub fn normals_f32([a, b, c, d]: [u32; 4]) -> [f32; 4] {
    let [[a, b], [c, d]] = [(a, b), (c, d)].map(|(radial, angular)| {
        let radius = (-2.0 * unit_f32(radial).max(FLOOR as f32).ln()).sqrt();
        let (sin, cos) = ((TAU * f64::from(unit_f32(angular))) as f32).sin_cos();
        [sin * radius, cos * radius]
    });
    [a, b, c, d]
}

#[inline]
pub fn normals_f64(block: [u32; 4]) -> [f64; 2] {
    let [radial, angular] = units_f64(block);
    let (radius, (sin, cos)) = ((-2.0 * radial.max(FLOOR).ln()).sqrt(), (TAU * angular).sin_cos());
    [sin * radius, cos * radius]
}
