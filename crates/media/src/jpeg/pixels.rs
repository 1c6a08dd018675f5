//! From rows of components to rows of pixels, with libjpeg's rounding.
//!
//! These are plain loops on at most 16 bits, which the compiler vectorizes for the caller's set.

/// Doubles `width` samples. `near` counts three times as much as `far`, and so does the nearer of two columns.
/// `biases` are added to the even and the odd results, in sixteenths.
#[inline(always)]
pub fn widen_smoothly(
    [near, far]: [&[u8]; 2],
    width: usize,
    biases: [u16; 2],
    sums: &mut Vec<u16>,
    out: &mut [u8],
) {
    sums.resize(near.len() + 2, 0);
    for ((sum, &near), &far) in sums[1..].iter_mut().zip(near).zip(far) {
        *sum = 3 * u16::from(near) + u16::from(far);
    }
    (sums[0], sums[width + 1]) = (sums[1], sums[width]);
    let neighbours = sums.iter().zip(&sums[1..]).zip(&sums[2..]);
    for (pair, ((left, middle), right)) in out.as_chunks_mut().0.iter_mut().zip(neighbours) {
        let (even, odd) = ((3 * middle + left + biases[0]) >> 4, (3 * middle + right + biases[1]) >> 4);
        *pair = (even | odd << 8).to_le_bytes();
    }
}

/// The row a quarter of the way from `near` to `far`.
#[inline(always)]
pub fn blend([near, far]: [&[u8]; 2], bias: u16, out: &mut [u8]) {
    for ((out, &near), &far) in out.iter_mut().zip(near).zip(far) {
        *out = ((3 * u16::from(near) + u16::from(far) + bias) >> 2) as u8;
    }
}

#[inline(always)]
pub fn repeat(row: &[u8], times: usize, out: &mut [u8]) {
    match times {
        2 => out.as_chunks_mut().0.iter_mut().zip(row).for_each(|(out, &sample)| *out = [sample; 2]),
        _ => out.chunks_mut(times).zip(row).for_each(|(out, &sample)| out.fill(sample)),
    }
}

/// Fills the three equal parts of `planes` with red, green and blue.
#[inline(always)]
pub fn to_rgb<'a>([luma, blue, red]: [&[u8]; 3], planes: &'a mut [u8]) -> [&'a [u8]; 3] {
    // Rounds `(256 * high + low) / 65536`, which is how the products stay within 16 bits.
    let descale = |high: i16, low: i16| (high + (low >> 8) + 128) >> 8;
    let width = planes.len() / 3;
    let (r, rest) = planes.split_at_mut(width);
    let (g, b) = rest.split_at_mut(width);
    let sources = luma.iter().zip(blue).zip(red);
    for (((r, g), b), ((&y, &cb), &cr)) in r.iter_mut().zip(&mut *g).zip(&mut *b).zip(sources) {
        let (y, cb, cr) = (i16::from(y), i16::from(cb) - 128, i16::from(cr) - 128);
        // y + 1.402 cr, y - 0.34414 cb - 0.71414 cr, and y + 1.772 cb.
        *r = (y + cr + descale(103 * cr, -23 * cr)).clamp(0, 255) as u8;
        *g = (y - cr + descale(73 * cr - 88 * cb, 46 * cr - 26 * cb)).clamp(0, 255) as u8;
        *b = (y + 2 * cb + descale(-58 * cb, -94 * cb)).clamp(0, 255) as u8;
    }
    [r, g, b]
}

#[inline(always)]
pub fn interleave([r, g, b]: [&[u8]; 3], out: &mut [u8]) {
    for (pixel, ((&r, &g), &b)) in out.as_chunks_mut().0.iter_mut().zip(r.iter().zip(g).zip(b)) {
        *pixel = [r, g, b];
    }
}
