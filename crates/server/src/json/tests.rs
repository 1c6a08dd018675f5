//! The numbers, against the standard library and C's `printf`. Requests are tested over the wire.

use super::number::{Number, write_exactly, write_f32, write_f64};
use super::scanner::Scanner;

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn numbers_are_read_as_the_standard_library_reads_them() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..200_000 {
        let single = f32::from_bits(random.u32(0x2000_0000..0x6000_0000));
        let tie = (f64::from(single) + f64::from(single.next_up())) / 2.0;
        let digits = random.usize(..24);
        let text = match round % 6 {
            0 => format!("{single}"),
            1 => format!("{:?}", -f64::from(single)),
            2 => format!("{tie:.digits$e}"),
            3 => format!("{tie:.digits$}"),
            4 => format!("{}", random.i128(..) >> random.u32(50..128)),
            _ => format!("{:?}", f64::from_bits(random.u64(..0x7ff0 << 48))).replace('e', "E"),
        };
        let padded = text.clone() + [", 12345678", "", "]"][round / 6 % 3];
        let (number, double) = (Number::scan(padded.as_bytes()).unwrap(), text.parse::<f64>().unwrap());
        assert_eq!(number.text, text.as_bytes());
        assert_eq!((number.to_f64(), number.to_f32()), (double, double as f32), "{text}");
        assert_eq!(
            (number.to_integer::<i64>(), number.to_integer::<u64>()),
            (text.parse().ok(), text.parse().ok()),
            "{text}"
        );
    }
}

#[test]
fn syntax_is_judged_as_serde_json_judges_it() {
    const PIECES: [&str; 22] = [
        "{", "}", "[", "]", "[", "]", ",", ",", ":", r#""k":"#, r#""a\n""#, "\"", "\\", "0", "12", "-", ".5",
        "e+", " ", "true", "null", "\t",
    ];
    let (mut random, mut valid) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..100_000 {
        let value: String = (0..random.usize(1..7)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
        let text = format!(r#"{{"key":{value}}}"#);
        let first =
            serde_json::Deserializer::from_str(&text).into_iter::<serde::de::IgnoredAny>().next().unwrap();
        assert_eq!(Scanner::request(text.as_bytes(), |_, _| {}).is_ok(), first.is_ok(), "{text}");
        valid += usize::from(first.is_ok());
    }
    assert!(valid > 5000);
}

#[test]
fn floats_are_written_as_printf_writes_them() {
    let singles = [
        (3.0, "3.0"),
        (-0.0, "-0.0"),
        (0.1, "0.1"),
        (555557.5, "555557.5"),
        (9e6, "9e+06"),
        (3e-5, "3e-05"),
        (100000.0, "100000.0"),
        (1.0 / 3.0, "0.333333343"),
        (16777216.0, "16777216.0"),
        (0.00012345679, "0.00012345679"),
        (f32::MAX, "3.40282347e+38"),
        (1e-45, "1.4013e-45"),
        (f32::NEG_INFINITY, "-Infinity"),
    ];
    singles.into_iter().for_each(|(number, text)| assert_eq!(written(|out| write_f32(out, number)), text));
    let doubles = [(0.1, "0.1"), (1.0 / 3.0, "0.33333333333333331"), (-1e300, "-1e+300"), (f64::NAN, "NaN")];
    doubles.into_iter().for_each(|(number, text)| assert_eq!(written(|out| write_f64(out, number)), text));
}

#[test]
fn the_quick_way_to_write_a_float_agrees_with_the_exact_one() {
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..200_000 {
        let number = match round % 3 {
            0 => f32::from_bits(random.u32(..)),
            1 => format!("{}e{}", random.u32(..1_000_000), random.i32(-20..10)).parse().unwrap(),
            _ => random.i32(-9999..9999) as f32 / 4096.0,
        };
        let exact = written(|out| write_exactly(out, number.into(), 9, |text| text.parse() == Ok(number)));
        assert_eq!(written(|out| write_f32(out, number)), exact);
    }
}
