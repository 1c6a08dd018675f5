use formats::proto::serving::inference_result::Result as Answer;
use formats::proto::serving::input::{Examples, Kind};
use formats::proto::serving::model_spec::VersionChoice;
use formats::proto::serving::*;
use formats::proto::{DataType, SignatureDef};

use super::*;

fn x() -> ferroflow::Result<Tensor> {
    Tensor::new(&[2], &[1.0_f32, 2.5])
}

fn mixed() -> PredictRequest {
    request(
        "mixed",
        [("pairs", Tensor::new(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.5])), ("ids", Tensor::new(&[2], &[2_i64, 0]))],
    )
}

#[test]
fn predict_answers_in_typed_fields() {
    let (server, expected) = (Server::simple(""), answers(1));
    let response = server.predict(&request("", [("x", x())])).unwrap();
    assert_eq!(json!(response.outputs["y"].float_val), expected["serving_default"]["y"]);
    let resolved =
        ModelSpec { version_choice: Some(VersionChoice::Version(1)), ..spec("serving_default").unwrap() };
    assert_eq!(response.model_spec, Some(resolved));

    let outputs = server.predict(&mixed()).unwrap().outputs;
    assert_eq!(json!(outputs["looked_up"].int_val), expected["mixed"]["looked_up"]);
    assert_eq!(outputs["id_bytes"].string_val, ["2", "0"]);

    // What is filtered out does not run, so it cannot fail.
    let mut filtered = PredictRequest { output_filter: vec!["sum".into()], ..mixed() };
    filtered.inputs.extend(request("", [("ids", Tensor::new(&[1], &[99_i64]))]).inputs);
    let outputs = server.predict(&filtered).unwrap().outputs;
    assert_eq!((outputs.len(), json!(outputs["sum"].float_val)), (1, expected["mixed"]["sum"].clone()));

    let shifted = server.predict(&request("shifted", [("x", Tensor::new(&[1], &[1.0_f32]))])).unwrap();
    assert_eq!(json!(shifted.outputs["y"].float_val), expected["shifted"]["y"]);

    let mut short = request("echo_int8", [("value", Tensor::new(&[3], &[0_i8; 3]))]);
    short
        .inputs
        .values_mut()
        .for_each(|value| (value.tensor_content, value.int_val) = (Bytes::new(), vec![4, -5]));
    assert_eq!(server.predict(&short).unwrap().outputs["value"].int_val, [4, -5, -5]);
    let half = request("echo_float16", [("value", Tensor::new(&[], &[ferroflow::f16::NEG_ONE]))]);
    assert_eq!(server.predict(&half).unwrap().outputs["value"].half_val, [0xbc00]);
}

#[test]
fn flags_change_the_encoding_and_check_methods() {
    let server =
        Server::simple("--enable_serialization_as_tensor_content --enable_signature_method_name_check=1");
    let outputs = server.predict(&mixed()).unwrap().outputs;
    assert_eq!(outputs["id_bytes"].tensor_content, &b"\x01\x0120"[..]);
    assert_eq!(outputs["looked_up"].tensor_content, &[7, 0, 0, 0, 5, 0, 0, 0][..]);
    assert_eq!(server.answering("m"), Some(1));
    assert_refusal(
        server.predict(&request("total", [("x", x())])).unwrap_err(),
        13,
        "Was: tensorflow/serving/train",
    );
}

#[test]
fn predict_is_refused_in_upstreams_words() {
    let server = Server::simple("");
    let with_spec = |model_spec| PredictRequest { model_spec, ..PredictRequest::default() };
    let filtered =
        |names: [&str; 2]| PredictRequest { output_filter: names.map(String::from).into(), ..mixed() };
    let mut undecodable = request("", [("x", x())]);
    undecodable.inputs.values_mut().for_each(|value| value.tensor_content.truncate(3));
    for (request, code, text) in [
        (with_spec(None), 3, "Missing ModelSpec"),
        (with_spec(Some(ModelSpec::default())), 3, "ModelSpec has no name specified."),
        (with_spec(spec("s")), 9, "Serving signature key \"s\" not found."),
        (with_spec(spec(&"é".repeat(999))), 9, "é...TRUNCATED"),
        (
            request("", []),
            3,
            "input size does not match signature: 0!=1 len({}) != len({x}). Sent extra: {}.",
        ),
        (request("", [("z", x())]), 3, "Signature input alias: x(feed name: x:0) not found in request"),
        (request("shifted", [("x", x()), ("z", x())]), 3, "Inputs contains invalid name: z"),
        (request("", [("x", Tensor::new(&[1], &[1]))]), 3, "must be float32, got int32"),
        (undecodable, 3, "tensor parsing error: x"),
        (filtered(["sum", "z"]), 3, "output tensor alias not found in signature: z"),
        (filtered(["sum", "sum"]), 3, "duplicate output tensor alias: sum"),
    ] {
        assert_refusal(server.predict(&request).unwrap_err(), code, text);
    }
    assert_refusal(
        server.call_raw(PREDICT, &[], framed(0, &[0xff])).unwrap_err(),
        3,
        "not a valid PredictRequest",
    );
    assert_refusal(server.call_raw(PREDICT, &[], vec![0, 0]).unwrap_err(), 13, "one whole message");
    assert_refusal(
        server.call_raw("/grpc.health.v1.Health/Check", &[], framed(0, &[])).unwrap_err(),
        12,
        "no method",
    );
}

#[test]
fn examples_are_classified_and_regressed_alone_or_at_once() {
    let (server, expected) = (Server::simple(""), answers(1));
    let examples: Vec<Vec<u8>> = serde_json::from_value(expected["examples"].clone()).unwrap();
    let list = Examples { examples: examples.into_iter().map(Bytes::from).collect(), context: Bytes::new() };
    let input = Some(Input { kind: Some(Kind::ExampleList(list)) });
    let single = |signature| ExamplesRequest { model_spec: spec(signature), input: input.clone() };
    let method = |name: &str| format!("/tensorflow.serving.PredictionService/{name}");

    let classified = server
        .call::<ClassificationResponse>(&method("Classify"), &single("classify"))
        .unwrap()
        .result
        .unwrap();
    let second = &classified.classifications[1].classes[1];
    assert_eq!(json!(second.score), expected["classify"]["scores"][1][1]);
    assert_eq!(second.label, expected["classify"]["classes"][1][1].as_str().unwrap());
    let regressed =
        server.call::<RegressionResponse>(&method("Regress"), &single("regress")).unwrap().result.unwrap();
    assert_eq!(json!(regressed.regressions[0].value), expected["regress"]["outputs"][0][0]);

    let multi = |names: [(&str, &str); 2]| {
        let task = |(name, method)| InferenceTask {
            model_spec: spec(name),
            method_name: format!("tensorflow/serving/{method}"),
        };
        server.call::<MultiInferenceResponse>(
            &method("MultiInference"),
            &MultiInferenceRequest { tasks: names.map(task).into(), input: input.clone() },
        )
    };
    let results = multi([("regress", "regress"), ("classify", "classify")]).unwrap().results;
    let both = [Answer::RegressionResult(regressed), Answer::ClassificationResult(classified)];
    assert_eq!(Vec::from_iter(results.into_iter().filter_map(|result| result.result)), both);
    assert_refusal(multi([("regress", "regress"); 2]).unwrap_err(), 3, "Duplicate evaluation of signature");
    assert_refusal(multi([("regress", "predict"); 2]).unwrap_err(), 12, "Unsupported signature method_name");

    let refusal = |request| server.call::<()>(&method("Regress"), &request).unwrap_err();
    assert_refusal(refusal(single("s")), 3, "No signature was found with the name: s");
    assert_refusal(refusal(ExamplesRequest { input: None, ..single("regress") }), 3, "Input is empty.");
}

#[test]
fn metadata_status_and_health_are_told() {
    let server = Server::simple("--enable-grpc-healthcheck-service");
    let metadata = |field: &str| {
        let request = GetModelMetadataRequest { model_spec: spec(""), metadata_field: vec![field.into()] };
        server.call::<GetModelMetadataResponse>(
            "/tensorflow.serving.PredictionService/GetModelMetadata",
            &request,
        )
    };
    let packed = &metadata("signature_def").unwrap().metadata["signature_def"];
    assert_eq!(packed.type_url, "type.googleapis.com/tensorflow.serving.SignatureDefMap");
    let stored = &SignatureDefMap::decode(&packed.value[..]).unwrap().signature_def["serving_default"];
    assert_eq!(SignatureDef::decode(&stored[..]).unwrap().inputs["x"].dtype(), DataType::DtFloat);
    assert!(stored.windows(4).any(|part| part == b"rows"), "a dimension has lost its name");
    assert_refusal(metadata("other").unwrap_err(), 3, "Metadata field other is not supported");

    let status: GetModelStatusResponse = server
        .call(
            "/tensorflow.serving.ModelService/GetModelStatus",
            &GetModelStatusRequest { model_spec: spec("") },
        )
        .unwrap();
    assert_eq!(
        status.model_version_status,
        [ModelVersionStatus { version: 1, state: 30, status: Some(StatusProto::default()) }]
    );
    // A request of health is one string, and its response one number.
    assert_eq!(server.call::<i32>("/grpc.health.v1.Health/Check", &String::from("PredictionService")), Ok(1));
}

#[test]
fn verify_tells_a_server_of_another_version_apart() {
    let server = Server::simple("");
    let status = |version| {
        let flags =
            format!("--signature serving_default --model-name m --against 127.0.0.1:{}", server.grpc_port);
        crate::command(&format!("verify {}/{version} {flags}", super::FIXTURE))
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!([status(1), status(2)], [Some(0), Some(1)]);
}
