//! Short decimals, read without the branches on sign and length that a general parser mispredicts.

const BYTES: u128 = u128::MAX / 255;
const PLACES: [f64; 16] =
    [1e0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-13, 1e-14, 1e-15];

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
    let bytes: &[u8; 16] = text[sign..].first_chunk()?;
    let digits = u128::from_le_bytes(*bytes) ^ (BYTES * u128::from(b'0'));
    let others = (((digits & (BYTES * 0x7f)) + BYTES * 0x76) | digits) & (BYTES * 0x80);
    let point = others.trailing_zeros() as usize / 8;
    let has_point = *bytes.get(point)? == b'.';
    let end = (others & others.wrapping_sub(has_point.into())).trailing_zeros() as usize / 8;
    let count = end - usize::from(has_point);
    if bytes.get(end)?.eq_ignore_ascii_case(&b'e') || count == 0 {
        return None;
    }
    let whole = (1 << (8 * point)) - 1;
    let aligned = (digits & whole | digits >> 8 & !whole) << (8 * (16 - count));
    let number = eight_digits(aligned as u64) * 100_000_000 + eight_digits((aligned >> 64) as u64);
    // The product is off by two of its last places at most, which can change the `f32` only beside a tie.
    let wide = number as i64 as f64 * PLACES[count - point];
    let is_tie = wide.to_bits().wrapping_sub((1 << 28) - 4) & ((1 << 29) - 1) <= 8;
    (!is_tie).then_some((f32::from_bits((wide as f32).to_bits() | (sign as u32) << 31), sign + end))
}

/// The first digit is in the lowest byte.
#[inline]
fn eight_digits(digits: u64) -> u64 {
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff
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
