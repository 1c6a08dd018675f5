//! Conversions of `f16` without branches, so that loops of them are vectorized. The library makes a call for each eight.

/// What the exponent's bias differs by, in place.
const REBIAS: u32 = (127 - 15) << 23;
const LEAST_NORMAL: f32 = 1.0 / 16384.0;

#[inline(always)]
pub fn widen(half: u16) -> f32 {
    let (sign, shifted) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff) << 13);
    let subnormal = f32::from_bits(shifted + LEAST_NORMAL.to_bits()) - LEAST_NORMAL;
    let normal = shifted + if shifted >= 0x1f << 23 { 2 * REBIAS } else { REBIAS };
    f32::from_bits(sign | if shifted < 1 << 23 { subnormal.to_bits() } else { normal })
}

/// Ties go to even.
#[inline(always)]
pub fn narrow(x: f32) -> u16 {
    let (size, bits) = (x.abs(), x.abs().to_bits());
    // Beside a half, the last place of an `f32` is that of a subnormal `f16`.
    let subnormal = (size + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
    let normal = (bits.wrapping_sub(REBIAS).wrapping_add(0xfff + (bits >> 13 & 1)) >> 13).min(0x7c00);
    let number = if size < LEAST_NORMAL { subnormal } else { normal };
    (x.to_bits() >> 16 & 0x8000 | if x.is_nan() { 0x7e00 | bits >> 13 & 0x3ff } else { number }) as u16
}

#[test]
fn each_half_and_each_tie_converts_as_in_the_library() {
    use tensor::f16;
    for half in 0..=u16::MAX {
        let (wide, expected) = (widen(half), f16::from_bits(half).to_f32());
        assert!(wide.to_bits() == expected.to_bits() || wide.is_nan() && expected.is_nan(), "{half:#x}");
        let tie = wide.midpoint(widen(half.wrapping_add(1)));
        for x in [wide, tie, tie.next_up(), tie.next_down(), wide * 1.0004, wide * 1e30, wide * 1e-30] {
            assert_eq!(narrow(x), f16::from_f32(x).to_bits(), "{x:e}");
        }
    }
}
