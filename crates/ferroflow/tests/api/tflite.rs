//! The models of `make_tflite.py`.

use std::fs;
use std::path::Path;

use ferroflow::{Code, DType, Model, Stage, Tensor};
use formats::json::{self, Value};
use formats::tflite::{Level, Sparsity};

use crate::{fixture, refused};

fn cases() -> Vec<(std::path::PathBuf, Value)> {
    let files = fs::read_dir(fixture("tflite")).unwrap().map(|entry| entry.unwrap().path());
    let cases = files.filter(|path| path.extension().unwrap() == "json");
    cases
        .map(|path| (path.with_extension("tflite"), json::parse(&fs::read(&path).unwrap()).unwrap()))
        .collect()
}

fn check(model: &Path, case: &Value, label: &Path) {
    let function = Model::load(model).unwrap().default_signature().unwrap();
    let inputs = function
        .inputs()
        .iter()
        .map(|spec| json::to_tensor(&case["inputs"][&spec.name], spec.dtype.unwrap()).unwrap());
    let (inputs, tolerance) = (Vec::from_iter(inputs), case["tolerance"].as_f64().unwrap());
    for answer in case["answers"].as_array().unwrap() {
        assert_eq!(function.outputs().len(), answer.as_object().unwrap().len());
        for (spec, got) in function.outputs().iter().zip(function.call(&inputs).unwrap()) {
            let expected = json::to_tensor(&answer[&spec.name], got.dtype()).unwrap();
            let label = format!("{} {}: {got:?}, expected {expected:?}", label.display(), spec.name);
            assert_eq!(got.shape(), expected.shape(), "{label}");
            let is_float = got.dtype().is_float();
            let [Ok(got), Ok(expected)] = [&got, &expected].map(|x| formats::convert(x.clone(), DType::F64))
            else {
                assert_eq!(got, expected, "{label}");
                continue;
            };
            let [got, expected] = [&got, &expected].map(|x| x.values::<f64>().unwrap());
            let size = if is_float { expected.iter().fold(0.0, |most, x| x.abs().max(most)) } else { 1.0 };
            assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance * size), "{label}");
        }
    }
}

#[test]
fn each_gives_litert_s_answers_also_as_a_bundle_and_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let (bundle, text) = (folder.path().join("model.ffb"), folder.path().join("model.mlir"));
    for (path, case) in cases() {
        let model = Model::load(&path).unwrap();
        model.compile(&model.interface().unwrap().0, &bundle).unwrap();
        model.export(Stage::Tf, &text).unwrap();
        [&path, &bundle, &text].into_iter().for_each(|model| check(model, &case, &path));
    }
}

#[test]
fn weights_that_a_pass_made_sparse_give_the_same_answers() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = (fixture("tflite/sparse.tflite"), folder.path().join("model.mlir"));
    Model::load(&path).unwrap().export(Stage::Tf, &text).unwrap();
    let opt = ferroflow::mlir::Opt::new("fold-constants,tfl-dense-to-sparse").unwrap();
    let sparse = opt.run(&fs::read_to_string(&text).unwrap(), "", &mut |_| ()).unwrap();
    assert!(sparse.contains("SPARSE_CSR"));
    fs::write(&text, sparse).unwrap();
    check(&text, &json::parse(&fs::read(path.with_extension("json")).unwrap()).unwrap(), &path);
}

#[test]
fn a_damaged_file_never_panics() {
    let (mut rng, file) =
        (fastrand::Rng::with_seed(11), tempfile::NamedTempFile::with_suffix(".tflite").unwrap());
    for (path, _) in cases() {
        let whole = fs::read(&path).unwrap();
        fs::write(&file, &whole[..whole.len() / 2]).unwrap();
        refused(Model::load(&file), Code::DataLoss, "truncated or corrupt");
        for _ in 0..60 {
            let mut bytes = whole.clone();
            (0..3).for_each(|_| {
                bytes[rng.usize(8..whole.len())] = rng.choice([0, 1, 2, 3, 9, 127, 255]).unwrap()
            });
            fs::write(&file, bytes).unwrap();
            _ = Model::load(&file).and_then(|model| model.default_signature()?.prepare());
        }
    }
}

#[test]
fn bad_scales_and_zero_points_are_refused_at_load() {
    let (whole, file) =
        (fs::read(fixture("tflite/int8.tflite")).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let one = 1_u32.to_le_bytes();
    // The softmax's output has a vector of one scale, and one of one zero point.
    let [scale, zero] = [&(1.0_f32 / 256.0).to_le_bytes()[..], &(-128_i64).to_le_bytes()].map(|value| {
        whole.windows(4 + value.len()).position(|bytes| bytes == [&one, value].concat()).unwrap() + 4
    });
    let scales =
        [0.0, -1.0, f32::NAN, f32::INFINITY].map(|value| (scale, value.to_le_bytes(), "positive and finite"));
    for (at, bytes, cause) in scales.into_iter().chain([(zero, (-129_i32).to_le_bytes(), "zero points")]) {
        fs::write(&file, [&whole[..at], &bytes, &whole[at + 4..]].concat()).unwrap();
        refused(Model::load(&file), Code::InvalidArgument, cause);
    }
}

#[test]
fn sparse_levels_go_in_any_order_and_are_checked() {
    // Columns first, then rows in blocks of two.
    let decode = |segments: &[usize], indices: &[usize]| {
        let rows = Level::Sparse { segments: segments.into(), indices: indices.into() };
        let sparsity = Sparsity {
            traversal_order: vec![1, 0, 2],
            block_map: vec![0],
            levels: vec![Level::Dense(2), rows, Level::Dense(2)],
        };
        sparsity.decode(&Tensor::new(&[6], &[1, 2, 3, 4, 5, 6]).unwrap(), &[4, 2])
    };
    assert_eq!(decode(&[0, 1, 3], &[1, 0, 1]).unwrap().values::<i32>().unwrap(), [0, 3, 0, 4, 1, 5, 2, 6]);
    refused(decode(&[0, 1, 3], &[1, 1, 0]), Code::InvalidArgument, "out of order");
    refused(decode(&[0, 1, 3], &[2, 0, 1]), Code::InvalidArgument, "out of bounds");
    refused(decode(&[0, 4, 3], &[1, 0, 1]), Code::InvalidArgument, "segments");
    refused(decode(&[0, 1, 2], &[1, 0]), Code::InvalidArgument, "need 4 values");
}
