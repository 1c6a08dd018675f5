//! Short decimals, read without the branches on sign and length that a general parser mispredicts.

use bytemuck::cast;
use wide::{i8x16, i16x8, u16x8};

/// For 16 digits, by how many of them stand before the point.
const PLACES: [f64; 16] =
    [1e-16, 1e-15, 1e-14, 1e-13, 1e-12, 1e-11, 1e-10, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1];

/// The finite number that `text` starts with, and its length.
#[inline]
pub fn parse(text: &[u8]) -> Option<(f32, usize)> {
    short(text)
        .or_else(|| fast_float2::parse_partial::<f32, _>(text).ok().filter(|parsed| parsed.0.is_finite()))
}

/// For up to 15 digits and points, without an exponent.
#[inline]
fn short(text: &[u8]) -> Option<(f32, usize)> {
    let sign = usize::from(*text.first()? == b'-');
    let bytes: &[u8; 17] = text[sign..].first_chunk()?;
    let digits_from =
        |start: usize| Some(cast::<[u8; 16], i8x16>(*bytes[start..].first_chunk()?) ^ i8x16::splat(0x30));
    let (digits, later) = (digits_from(0)?, digits_from(1)?);
    let others = (digits.simd_gt(i8x16::splat(9)) | digits).to_bitmask();
    let point = others.trailing_zeros() as usize;
    let (place, has_point) = (PLACES.get(point)?, bytes[point] == b'.');
    let end = (others & others.wrapping_sub(has_point.into())).trailing_zeros() as usize;
    let count = end - usize::from(has_point);
    if *bytes.get(end)? | 0x20 == b'e' || count == 0 {
        return None;
    }
    // It ends in a zero, and so is exact in an `f64`.
    let number = sixteen_digits(first_bytes(point).select(digits, later) & first_bytes(count));
    // The product is off by two of its last places at most, which can change the `f32` only beside a tie.
    let wide = number as f64 * place;
    let is_tie = wide.to_bits().wrapping_sub((1 << 28) - 4) & ((1 << 29) - 1) <= 8;
    (!is_tie).then_some((f32::from_bits((wide as f32).to_bits() | (sign as u32) << 31), sign + end))
}

/// A mask of up to 16 bytes.
#[inline]
fn first_bytes(count: usize) -> i8x16 {
    static EDGE: [[u8; 16]; 2] = [[0xff; 16], [0; 16]];
    bytemuck::pod_read_unaligned(&EDGE.as_flattened()[16 - count..][..16])
}

/// The first digit is in the lowest byte.
#[inline]
fn sixteen_digits(digits: i8x16) -> i64 {
    let pairs = (cast::<_, u16x8>(digits) * u16x8::splat(10 << 8 | 1)) >> 8_u32;
    let fours = cast::<_, i16x8>(pairs).dot(i16x8::from_array([100, 1, 100, 1, 100, 1, 100, 1]));
    let [a, b, c, d] = fours.to_array().map(i64::from);
    (a * 10_000 + b) * 100_000_000 + c * 10_000 + d
}

#[test]
fn short_decimals_are_read_as_the_library_reads_them() {
    let (mut rng, mut taken) = (fastrand::Rng::with_seed(1), 0);
    let random = (0..200_000).map(|_| {
        let len = rng.usize(..20);
        Vec::from_iter(
            (0..len).map(|_| rng.choice(*b"0123456789012345678901234567890009...-e,/:\xb5").unwrap()),
        )
    });
    for mut text in
        random.chain(["16777217", "-0", "1.00000005960464", "8388608.5", ".", "5."].map(Vec::from))
    {
        text.extend([b','; 17]);
        if let Some((value, len)) = short(&text) {
            let (expected, its_len) = fast_float2::parse_partial::<f32, _>(&text).unwrap();
            assert_eq!((value.to_bits(), len), (expected.to_bits(), its_len), "{}", text.escape_ascii());
            taken += 1;
        }
    }
    assert!(taken > 100_000);
}
