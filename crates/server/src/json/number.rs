//! Numbers from text and to text.

use std::io::Write;

/// As many as always fit 64 bits.
const MOST_DIGITS: usize = 19;

/// The powers of ten that a double holds exactly.
const POWERS: [f64; 23] = {
    let (mut powers, mut index) = ([1.0; 23], 1);
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10.0;
        index += 1;
    }
    powers
};

/// `number` times a power of ten, rounded once.
#[inline]
fn scale(number: f64, exponent: i64) -> Option<f64> {
    let power = POWERS.get(exponent.unsigned_abs() as usize)?;
    Some(if exponent < 0 { number / power } else { number * power })
}

#[derive(Clone, Copy)]
pub struct Number<'a> {
    pub text: &'a [u8],
    /// Whether it has neither a fraction nor an exponent.
    pub is_integer: bool,
    /// The digits and their power of ten, unless there are too many.
    decimal: Option<(u64, i64)>,
}

impl<'a> Number<'a> {
    /// The number that `text` starts with.
    #[inline(always)]
    pub fn scan(text: &'a [u8]) -> Option<Self> {
        let first = usize::from(*text.first()? == b'-');
        let (mut at, mut digits, mut exponent) = (first, 0, 0);
        let whole_end = take_mantissa(text, &mut at, &mut digits);
        let mut count = whole_end - first;
        if count == 0 || (count > 1) & (text[first] == b'0') {
            return Self::word(text, first);
        }
        if at > whole_end {
            (count, exponent) = (at - first - 1, whole_end as i64 + 1 - at as i64);
            if exponent == 0 {
                return None;
            }
            if count > MOST_DIGITS {
                count -=
                    text[first..at].iter().take_while(|byte| b"0.".contains(byte)).count().saturating_sub(1);
            }
        }
        if let Some(b'e' | b'E') = text.get(at) {
            let sign = *text.get(at + 1)?;
            let (start, mut power) = (at + 1 + usize::from(sign == b'-' || sign == b'+'), 0);
            at = start;
            take_digits(text, &mut at, &mut power);
            match at - start {
                0 => return None,
                1..=9 => exponent += if sign == b'-' { -(power as i64) } else { power as i64 },
                _ => count = usize::MAX,
            }
        }
        let decimal = (count <= MOST_DIGITS).then_some((digits, exponent));
        Some(Self { text: &text[..at], is_integer: at == whole_end, decimal })
    }

    #[inline(always)]
    fn word(text: &'a [u8], first: usize) -> Option<Self> {
        let word =
            ["Infinity", "Inf", "NaN"].into_iter().find(|word| text[first..].starts_with(word.as_bytes()))?;
        Some(Self { text: &text[..first + word.len()], is_integer: false, decimal: None })
    }

    #[inline]
    fn is_negative(self) -> bool {
        self.text[0] == b'-'
    }

    #[inline(always)]
    pub fn to_integer<T: TryFrom<i128>>(self) -> Option<T> {
        let value = match self.decimal {
            _ if !self.is_integer => return None,
            Some((digits, _)) => {
                if self.is_negative() {
                    -i128::from(digits)
                } else {
                    digits.into()
                }
            }
            None => parsed(self.text)?,
        };
        value.try_into().ok()
    }

    #[inline(always)]
    pub fn to_f64(self) -> f64 {
        let exact = self.decimal.filter(|&(digits, _)| digits < 1 << 53).and_then(|_| self.approximate());
        exact.or_else(|| parsed(self.text)).unwrap_or(f64::NAN)
    }

    /// The double, rounded again as upstream does. Python sends 17 digits, of which a float needs only most.
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        const DROPPED: u64 = (1 << 29) - 1;
        let is_far_from_a_tie = |near: &f64| (near.to_bits() & DROPPED).abs_diff(1 << 28) > 4;
        self.approximate().filter(is_far_from_a_tie).or_else(|| parsed(self.text)).unwrap_or(f64::NAN) as f32
    }

    /// Off by two units in the last place at most, and by none if the digits fit a double.
    #[inline]
    fn approximate(self) -> Option<f64> {
        let (digits, exponent) = self.decimal?;
        let size = scale(digits as f64, exponent)?;
        Some(f64::from_bits(size.to_bits() | u64::from(self.is_negative()) << 63))
    }
}

#[cold]
fn parsed<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Eight bytes of text, which are taken at once: a branch on each would be mispredicted in every number.
#[derive(Clone, Copy)]
struct Word {
    /// The value of each byte as a digit.
    digits: u64,
    /// The high bit of each byte that is none, as far as the text is ASCII.
    others: u64,
}

impl Word {
    #[inline(always)]
    fn at(text: &[u8], at: usize) -> Option<Self> {
        const EACH: u64 = u64::MAX / 0xff;
        let digits = u64::from_le_bytes(*text.get(at..)?.first_chunk()?) ^ (EACH * 0x30);
        Some(Self { digits, others: (digits | digits.wrapping_add(EACH * 0x76)) & (EACH * 0x80) })
    }

    #[inline(always)]
    fn leading_digits(self) -> usize {
        self.others.trailing_zeros() as usize / 8
    }

    /// With the byte after the leading digits taken out, and a zero put before them.
    #[inline(always)]
    fn joined(self) -> Self {
        let before = ((self.others & self.others.wrapping_neg()) >> 7) - 1;
        let digits = (self.digits & before) << 8 | self.digits & !before << 8;
        Self { digits, others: self.others & (self.others - 1) }
    }

    /// Appends the leading digits to `value`, which wraps. Returns whether more may follow.
    #[inline(always)]
    fn take(self, at: &mut usize, value: &mut u64) -> bool {
        const TENS: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
        let count = self.leading_digits();
        let digits = self.digits.checked_shl(64 - 8 * count as u32).unwrap_or(0);
        let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        let all = fours.wrapping_mul(10_000 << 32 | 1) >> 32;
        *value = value.wrapping_mul(TENS[count]).wrapping_add(all);
        // The next word need not wait for this one's count.
        if self.others == 0 {
            *at += 8;
            return true;
        }
        *at += count;
        false
    }
}

/// Takes the digits before and after a point. Returns where the first of them end.
#[inline(always)]
fn take_mantissa(text: &[u8], at: &mut usize, value: &mut u64) -> usize {
    if let Some(word) = Word::at(text, *at).filter(|word| word.others != 0) {
        let whole_end = *at + word.leading_digits();
        if text[whole_end] != b'.' {
            word.take(at, value);
        } else if word.joined().take(at, value) {
            take_digits(text, at, value);
        }
        return whole_end;
    }
    take_digits(text, at, value);
    let whole_end = *at;
    if text.get(whole_end) == Some(&b'.') {
        *at += 1;
        take_digits(text, at, value);
    }
    whole_end
}

#[inline(always)]
fn take_digits(text: &[u8], at: &mut usize, value: &mut u64) {
    while let Some(word) = Word::at(text, *at) {
        if !word.take(at, value) {
            return;
        }
    }
    while let Some(digit) = text.get(*at).filter(|byte| byte.is_ascii_digit()) {
        (*at, *value) = (*at + 1, value.wrapping_mul(10).wrapping_add((digit - b'0').into()));
    }
}

/// As upstream: `%g` if six digits read back the same, and else nine.
pub fn write_f32(out: &mut Vec<u8>, number: f32) {
    match quick_digits(number.abs()) {
        Some((digits, precision, exponent)) => write_general(out, number < 0.0, digits, precision, exponent),
        None => write_exactly(out, number.into(), 9, |text| text.parse() == Ok(number)),
    }
}

/// As upstream: `%g` if six digits read back the same, and else seventeen.
pub fn write_f64(out: &mut Vec<u8>, number: f64) {
    write_exactly(out, number, 17, |text| text.parse() == Ok(number));
}

/// The digits, their count and the exponent of the first, where arithmetic in doubles is sure of them.
fn quick_digits(size: f32) -> Option<(u64, usize, i64)> {
    if !(1e-13..1e14).contains(&size) {
        return None;
    }
    // 1233 / 4096 is log10(2), so this is the exponent or one less.
    let mut exponent = ((i64::from(size.to_bits() >> 23) - 127) * 1233) >> 12;
    exponent += i64::from(scale(size.into(), 8 - exponent)? >= 1e9);
    let long = scale(size.into(), 8 - exponent)?;
    let (nine, six) = ((long + 0.5) as u64, (long * 1e-3 + 0.5) as u64);
    if !(100_000_000..999_999_000).contains(&nine) || (long - nine as f64).abs() > 0.499_99 {
        return None;
    }
    Some(if scale(six as f64, exponent - 5)? as f32 == size {
        (six, 6, exponent)
    } else {
        (nine, 9, exponent)
    })
}

pub(super) fn write_exactly(out: &mut Vec<u8>, number: f64, most: usize, reads_back: impl Fn(&str) -> bool) {
    match number {
        f64::INFINITY => return out.extend(b"Infinity"),
        f64::NEG_INFINITY => return out.extend(b"-Infinity"),
        0.0 => return out.extend(if number.is_sign_negative() { &b"-0.0"[..] } else { b"0.0" }),
        _ if number.is_nan() => return out.extend(b"NaN"),
        _ => {}
    }
    let short = format!("{number:.5e}");
    let (text, precision) =
        if reads_back(&short) { (short, 6) } else { (format!("{number:.*e}", most - 1), most) };
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    let digits = mantissa
        .bytes()
        .filter(u8::is_ascii_digit)
        .fold(0, |digits, digit| 10 * digits + u64::from(digit - b'0'));
    write_general(out, number < 0.0, digits, precision, exponent.parse().unwrap_or_default());
}

/// C's `%g`, with `.0` after what would look like an integer.
fn write_general(out: &mut Vec<u8>, is_negative: bool, digits: u64, precision: usize, exponent: i64) {
    let mut buffer = itoa::Buffer::new();
    let all = buffer.format(digits);
    let (kept, all) = (all.trim_end_matches('0').as_bytes(), all.as_bytes());
    out.extend(is_negative.then_some(b'-'));
    if exponent < -4 || exponent >= precision as i64 {
        out.push(kept[0]);
        out.extend((kept.len() > 1).then_some(b'.'));
        out.extend_from_slice(&kept[1..]);
        _ = write!(out, "e{exponent:+03}");
    } else if exponent < 0 {
        out.extend_from_slice(&b"0.000"[..1 + exponent.unsigned_abs() as usize]);
        out.extend_from_slice(kept);
    } else {
        let point = exponent as usize + 1;
        out.extend_from_slice(&all[..point]);
        out.push(b'.');
        out.extend_from_slice(kept.get(point..).filter(|fraction| !fraction.is_empty()).unwrap_or(b"0"));
    }
}
