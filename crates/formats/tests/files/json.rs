use ferroflow_formats::json;
use tensor::{DType, Result, Tensor, f16};

use crate::{expected, refused};

fn tensor(text: &str, dtype: DType) -> Result<Tensor> {
    json::to_tensor(&json::parse(text.as_bytes())?, dtype)
}

fn text(tensor: &Tensor) -> String {
    json::from_tensor(tensor).unwrap().to_string()
}

#[test]
fn every_type_survives_a_round_trip() {
    let halves = (0..=u16::MAX).step_by(7).map(f16::from_bits).filter(|half| !half.is_nan());
    let halves: Vec<_> = halves.collect();
    let samples = expected("tensors.expected.pb").into_values().map(|proto| proto.to_tensor().unwrap());
    for sample in samples.filter(|sample| !sample.is_empty()).chain(Tensor::new(&[halves.len()], &halves)) {
        assert_eq!(tensor(&text(&sample), sample.dtype()).unwrap(), sample);
    }
}

#[test]
fn values_are_spelled_briefly_and_exactly() {
    let cases = [
        (r#"[[0.1,-0.0],["NaN","-Infinity"]]"#, DType::F32),
        ("[0.1,65500.0]", DType::F16),
        ("[9007199254740993,-9223372036854775808]", DType::I64),
        (r#"["é",{"b64":"/wA="}]"#, DType::String),
        ("[[],[]]", DType::F32),
        ("true", DType::Bool),
    ];
    for (spelling, dtype) in cases {
        assert_eq!(text(&tensor(spelling, dtype).unwrap()), spelling);
    }
    assert_eq!(tensor("\u{feff}[1,\r\n2.0]\r\n", DType::I32).unwrap(), Tensor::new(&[2], &[1, 2]).unwrap());
}

#[test]
fn errors_name_the_position() {
    refused(
        tensor("[[1, 2], [3]]", DType::I32),
        "at [1]: expected an array of 2 like the first, got an array of 1",
    );
    refused(tensor("[[1, [2]]]", DType::I32), "at [0, 1]: expected an integer, got an array of 1");
    refused(
        tensor("[1, 256]", DType::U8),
        "at [1]: expected an exact integer in the range of uint8, got 256",
    );
    refused(tensor("[1.5]", DType::I64), "expected an integer, got 1.5");
    refused(tensor("-9223372036854775809", DType::I64), "range of int64");
    refused(tensor("[1e39]", DType::F32), "out of range for float32");
    refused(tensor("[1,\n NaN]", DType::F32), "in quotes");
    refused(tensor("[-Infinity]", DType::F32), "in quotes");
    refused(tensor("[null]", DType::F32), "expected a number, got null");
    refused(tensor("1", DType::Bool), "expected true or false");
    refused(tensor(r#"{"b64": "*"}"#, DType::String), "base64");
    refused(tensor("[1,\n2", DType::F32), "line 2");
    refused(tensor(&"[".repeat(100_000), DType::F32), "recursion limit");
    refused(json::from_tensor(&Tensor::zeros(DType::F32, &[1 << 40, 0]).unwrap()), "too many arrays");
}
