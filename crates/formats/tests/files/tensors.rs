use std::fs;

use ferroflow_formats::proto::serving::PredictResponse;
use ferroflow_formats::proto::tensor_shape_proto::Dim;
use ferroflow_formats::proto::{self, TensorProto, TensorShapeProto};
use ferroflow_formats::{npy, predict, write_atomically};
use prost::Message;
use tensor::{DType, Tensor};

use crate::{damaged, expected, fixture, read, refused};

#[test]
fn requests_decode_and_responses_encode_as_in_tensorflow() {
    let request = predict::decode_request(read("tensors.request.pb")).unwrap();
    assert_eq!(
        (request.signature.as_deref(), &request.output_filter[..]),
        (Some("score"), &["y".into()][..])
    );
    let outputs = request.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor));
    let response = PredictResponse::decode(&predict::encode_response("score", outputs).unwrap()[..]).unwrap();
    for (name, proto) in expected("tensors.expected.pb") {
        assert_eq!(response.outputs[&name], proto, "{name}");
    }
}

#[test]
fn damaged_requests_do_not_panic() {
    let bytes = read("tensors.request.pb");
    assert!(damaged(&bytes, 300).filter_map(|bytes| predict::decode_request(bytes).err()).count() > 300);
}

#[test]
fn wrong_tensor_protos_are_refused() {
    let floats = |dims: &[i64]| TensorProto {
        dtype: DType::F32 as i32,
        tensor_shape: Some(TensorShapeProto {
            dim: dims.iter().map(|&size| Dim { size }).collect(),
            unknown_rank: false,
        }),
        float_val: vec![1.0],
        ..TensorProto::default()
    };
    refused(floats(&[-1, 2]).to_tensor(), "must be known, but is [?, 2]");
    refused(floats(&[1 << 40, 1 << 40]).to_tensor(), "too many elements");
    refused(floats(&[1 << 30]).to_tensor(), "ResourceExhausted");
    refused(TensorProto { tensor_content: vec![0; 4].into(), ..floats(&[2]) }.to_tensor(), "needs 2 float32");
    refused(proto::dtype(24), "DT_FLOAT8_E5M2 is not supported");
    refused(proto::dtype(77), "number 77");
    assert_eq!(proto::dtype(109).unwrap(), DType::I64);
}

#[test]
fn npy_files_match_numpy() {
    let mut compared = 0;
    for (name, proto) in expected("tensors.expected.pb") {
        let tensor = proto.to_tensor().unwrap();
        if let Ok(file) = fs::read(fixture(&format!("npy/{name}.npy"))) {
            assert_eq!(npy::decode(&file).unwrap(), tensor, "{name}");
            assert_eq!(npy::decode(&npy::encode(&tensor).unwrap()).unwrap(), tensor, "{name}");
            compared += 1;
        }
        if let Ok(file) = fs::read(fixture(&format!("npy/{name}.swapped.npy"))) {
            assert_eq!(npy::decode(&file).unwrap(), tensor, "{name}");
            compared += 1;
        }
    }
    assert_eq!(compared, 18);
    let counting = Tensor::new(&[2, 3, 4], &Vec::from_iter(0..24)).unwrap();
    assert_eq!(npy::decode(&read("npy/fortran.npy")).unwrap(), counting);
    let words = Tensor::from_strings(&[3], ["", "né", "日本語"]).unwrap();
    assert_eq!(npy::decode(&read("npy/unicode.npy")).unwrap(), words);
    for tensor in [Tensor::scalar(1.5_f32), Tensor::zeros(DType::String, &[0, 2]).unwrap()] {
        assert_eq!(npy::decode(&npy::encode(&tensor).unwrap()).unwrap(), tensor);
    }
}

#[test]
fn wrong_npy_files_are_refused() {
    refused(npy::decode(&read("npy/pickled.npy")), "astype(bytes)");
    refused(npy::decode(&read("npy/records.npy")), "records");
    refused(npy::encode(&Tensor::from_strings(&[], ["a\0"]).unwrap()), "zero byte");
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (4294967296, 4294967296), }\n";
    refused(
        npy::decode(&[npy::MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes()].concat()),
        "too many",
    );
    for name in ["npy/fortran.npy", "npy/unicode.npy"] {
        let file = read(name);
        for bytes in damaged(&file, file.len()) {
            assert!(npy::decode(&bytes).is_err() || bytes.len() == file.len());
        }
    }
}

#[test]
#[cfg(unix)]
fn files_are_replaced_whole_and_keep_their_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [plain, file, link] = ["plain", "file", "link"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    write_atomically(&file, b"first").unwrap();
    assert_eq!(mode(&file), mode(&plain));

    fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    write_atomically(&link, b"2nd").unwrap();
    assert_eq!((fs::read(&file).unwrap(), mode(&file)), (b"2nd".to_vec(), 0o640));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);

    write_atomically("/dev/stdout".as_ref(), b"").unwrap();
    refused(write_atomically(&folder.path().join("no/file"), b""), "NotFound");
}
