use super::*;

fn echo(server: &Server, dtype: &str, value: &str) -> (u16, String) {
    server.post("m:predict", format!(r#"{{"inputs": {value}, "signature_name": "echo_{dtype}"}} and more"#))
}

#[test]
fn rows_and_columns_get_tensorflows_answers() {
    let (server, expected) = (Server::simple(""), answers(1));
    let y = &expected["serving_default"]["y"];
    assert_eq!(server.answer("m:predict", r#"{"instances": [1, 2.5]}"#), json!({ "predictions": y }));
    assert_eq!(
        server.answer("m/versions/001:predict?q=1", r#"{"instances": [{"x": 1}, {"x": 25e-1}]}"#)["predictions"],
        *y
    );
    assert_eq!(
        server.answer("%6d:predict", "\u{feff}{\"inputs\":\r\n{\"x\": [1, 2.5], \"other\": null}}")["outputs"],
        *y
    );

    let (sum, looked_up) = (&expected["mixed"]["sum"], &expected["mixed"]["looked_up"]);
    let columns =
        json!({ "signature_name": "mixed", "inputs": { "pairs": [[1, 2], [3, 4.5]], "ids": [2, 0] } });
    let outputs =
        json!({ "sum": sum, "looked_up": looked_up, "id_bytes": [{ "b64": "Mg==" }, { "b64": "MA==" }] });
    assert_eq!(server.answer("m:predict", columns)["outputs"], outputs);
    let rows = r#"{"signature_name": "mixed", "instances": [{"ids": 2, "pairs": [1, 2]}, {"pairs": [3, 4.5], "ids": 0}]}"#;
    let row = |row: usize| json!({ "sum": sum[row], "looked_up": looked_up[row], "id_bytes": outputs["id_bytes"][row] });
    assert_eq!(server.answer("m:predict", rows)["predictions"], json!([row(0), row(1)]));
}

#[test]
fn values_are_spelled_as_upstream_spells_them() {
    let server = Server::simple("");
    for (dtype, given, expected) in [
        (
            "float32",
            "[3, 9e6, 0.1, NaN, -Infinity, 1e39, 1e-50]",
            "[3.0,9e+06,0.1,NaN,-Infinity,Infinity,0.0]",
        ),
        ("float64", "0.30000000000000004", "0.30000000000000004"),
        ("float16", "[[], []]", "[[],[]]"),
        ("int8", "[-128, 300]", "[-128,44]"),
        ("uint16", "65535", "65535"),
        ("int64", "[-9223372036854775808, 9007199254740993]", "[-9223372036854775808,9007199254740993]"),
        ("uint64", "18446744073709551615", "18446744073709551615"),
        ("bool", "[[true], [false]]", "[[true],[false]]"),
        ("string", r#"["é\"\\\n\u00e9", {"b64": "YQ"}, {"b64": "YW\nI="}]"#, r#"["é\"\\\u000Aé","a","ab"]"#),
        ("string", r#"{"b64": "YQ=="}"#, r#""a""#),
    ] {
        assert_eq!(echo(&server, dtype, given), (200, format!("{{\"outputs\":{expected}}}\n")));
    }
    for (dtype, given, cause) in [
        ("int32", "[1.0]", "JSON Value: 1.0 Type: Number is not of expected type: int32"),
        ("int32", "2147483648", "is not of expected type: int32"),
        ("int64", r#""1""#, "Type: String is not of expected type: int64"),
        ("uint64", "-1", "is not of expected type: uint64"),
        ("bool", "1", "is not of expected type: bool"),
        ("float32", "[null]", "Type: Null is not of expected type: float"),
        ("float32", r#"{"b64": "YQ=="}"#, "Type: Object"),
        ("string", r#"[{"b64": "!"}]"#, "Unable to base64 decode"),
        ("string", r#"[{"b64": "YQ==", "more": 1}]"#, "not formatted correctly for base64 data"),
        ("float32", "[[1, 2], [3]]", "unexpected size: 1 at level: 1 expected size: 2"),
        ("float32", "[[1], 2]", "found at incorrect level"),
        ("float32", "[1, [2]]", "list at unexpected level"),
    ] {
        assert_refusal(echo(&server, dtype, given), 400, cause);
    }
    assert_refusal(echo(&server, "complex64", "1"), 501, "to type: complex64");
}

#[test]
fn faults_are_told_in_upstreams_order() {
    let server = Server::simple("");
    for (path, body, status, cause) in [
        ("m", "", 400, "JSON Parse error: The document is empty"),
        ("absent", r#"{"instances": [1"#, 400, "JSON Parse error"),
        ("m", r#"{"instances": ["a"], "x": }"#, 400, "JSON Parse error"),
        ("m", "[1]", 400, "Is not object"),
        ("absent", "{}", 404, "Servable not found for request: Latest(absent)"),
        ("m/versions/7", "{}", 404, "Servable not found for request: Specific(m, 7)"),
        ("m/labels/new", "{}", 400, "Unrecognized servable version label: new"),
        (
            "m",
            r#"{"instances": ["a"], "signature_name": "s"}"#,
            400,
            r#"name: \"s\" not found in signature def"#,
        ),
        ("m", r#"{"signature_name": 1}"#, 400, "must be a string value"),
        ("m", "{}", 400, "Missing 'inputs' or 'instances' key"),
        ("m", r#"{"inputs": [1], "instances": [1]}"#, 400, "expecting only one of"),
        ("m", r#"{"instances": []}"#, 400, "No values in 'instances' array"),
        ("m", r#"{"instances": [1, "a"]}"#, 400, "Failed to process element: 1 of"),
        ("m", r#"{"instances": [{"x": 1}, 2]}"#, 400, "Expecting object but got list at item 1"),
        ("m", r#"{"instances": [{"x": 1, "z": 1}]}"#, 400, "does not have named input: z"),
        ("m", r#"{"instances": [{"x": 1, "x": 1}]}"#, 400, "keys must be equal to: x"),
        (
            "m",
            r#"{"signature_name": "mixed", "instances": [{"ids": 1}]}"#,
            400,
            "keys must be equal to: ids,pairs",
        ),
        ("m", r#"{"signature_name": "mixed", "instances": [1]}"#, 400, "expecting list of objects"),
        ("m", r#"{"signature_name": "shifted", "inputs": {"x": [1]}}"#, 400, "Missing named input: shift"),
        ("m", r#"{"signature_name": "total", "instances": [1]}"#, 400, "has no shape information"),
        (
            "m",
            r#"{"signature_name": "mixed", "instances": [{"ids": 3, "pairs": []}]}"#,
            400,
            "is not in [0, 3)",
        ),
    ] {
        assert_refusal(server.post(&format!("{path}:predict"), body), status, cause);
    }
}

#[test]
fn examples_take_their_types_from_their_spelling() {
    let (server, expected) = (Server::simple(""), answers(1));
    let body = |signature: &str| {
        let examples =
            json!([{ "x": 1.5, "name": { "b64": "YQ==" }, "ids": [-1, 300] }, { "x": [0.25], "ids": true }]);
        json!({ "signature_name": signature, "context": { "name": "both", "x": 9.0 }, "examples": examples })
    };
    let (classes, scores) = (&expected["classify"]["classes"], &expected["classify"]["scores"]);
    let pairs = |row: usize| json!([[classes[row][0], scores[row][0]], [classes[row][1], scores[row][1]]]);
    assert_eq!(server.answer("m:classify", body("classify")), json!({ "results": [pairs(0), pairs(1)] }));
    let values = &expected["regress"]["outputs"];
    assert_eq!(
        server.answer("m:regress", body("regress")),
        json!({ "results": [values[0][0], values[1][0]] })
    );

    assert_refusal(server.post("m:regress", body("classify")), 400, "Expected one output Tensor.");
    assert_refusal(server.post("m:classify", body("")), 400, "No classification inputs found");
    for (examples, cause) in [
        ("[]", "empty array"),
        ("[1]", "Example must be JSON object but got JSON Number"),
        (r#"[{"x": [1, 2.5]}]"#, "Unexpected element type in feature: x expecting type: int64"),
        (r#"[{"x": [[1.0]]}]"#, "unexpected JSON type: Array"),
        (r#"[{"x": null}]"#, "unexpected JSON type: Null"),
        (r#"[{"ids": 9223372036854775808}]"#, "has uint64_t element"),
        (r#"[{"x": 2}]"#, "x"),
    ] {
        assert_refusal(
            server.post("m:regress", format!(r#"{{"signature_name": "regress", "examples": {examples}}}"#)),
            400,
            cause,
        );
    }
}

#[test]
fn routes_are_upstreams() {
    let server = Server::simple("--rest_api_enable_cors_support=TRUE");
    let parsed = |path| serde_json::from_str::<Value>(&server.get(path).1).unwrap();
    let status = json!({ "version": "1", "state": "AVAILABLE", "status": { "error_code": "OK", "error_message": "" } });
    for path in
        ["/v1/models/m", "/V1/Models/m/VERSIONS/1", "/v1/models/m/labels/any", "/v1/models/m/METADATA"]
    {
        assert_eq!(parsed(path), json!({ "model_version_status": [status] }), "{path}");
    }
    let metadata = parsed("/v1/models/m/versions/1/metadata");
    assert_eq!(metadata["model_spec"], json!({ "name": "m", "signature_name": "", "version": "1" }));
    assert_eq!(metadata["metadata"]["signature_def"], answers(1)["metadata"]);

    assert_refusal(server.get("/v1/models"), 400, "Missing model name in request.");
    assert_refusal(server.get("/v1/models/x"), 404, "Could not find any versions of model x");
    assert_refusal(server.get("/v1/models/m/versions/2"), 404, "Could not find version 2 of model m");
    assert_refusal(server.get("/v1/models/m/versions/9223372036854775808"), 400, "to numeric");
    for path in [
        "/v1/",
        "/v1/models/",
        "/v1/models/m/",
        "/v1/models/m:predict",
        "/v1/models/m/versions/-1",
        "/v1/x/m",
    ] {
        assert_refusal(server.get(path), 400, &format!("Malformed request: GET {path}"));
    }
    for path in ["m", "m:PREDICT", "m/metadata", "m/x:predict", ":predict"] {
        assert_refusal(server.post(path, "{}"), 400, "Malformed request: POST");
    }
    assert_eq!(["/", "/livez", "/readyz"].map(|path| server.get(path).0), [404, 200, 200]);

    let preflight =
        whole_response(server.send("OPTIONS /v1/models/m:predict", "Origin: https://example.com\r\n", b""));
    assert!(
        preflight.starts_with("HTTP/1.1 200") && preflight.contains("access-control-allow-origin: *"),
        "{preflight}"
    );
    assert_eq!(response(server.send("OPTIONS /v1/models/m", "", b"")), (400, String::new()));
}

#[test]
fn metrics_have_upstreams_names_and_no_series_for_made_up_models() {
    let scratch = Scratch::new();
    let config = scratch.file("monitoring", "\u{feff}prometheus_config {\r\n  enable: true\r\n}\r\n");
    let server = Server::simple(&format!("--monitoring_config_file {config}"));
    assert_eq!((server.answering("m"), server.answering("made-up")), (Some(1), None));
    server.predict(&request("", [("x", Tensor::new(&[1], &[1.0_f32]))])).unwrap();
    let page = server.get("/monitoring/prometheus/metrics").1;
    for line in [
        r#":tensorflow:serving:request_count{model_name="m",status="OK"} 2"#,
        r#":tensorflow:serving:request_count{model_name="",status="NOT_FOUND"} 1"#,
        r#":tensorflow:serving:request_latency_count{API="predict",entrypoint="REST",model_name="m"} 1"#,
        r#":tensorflow:serving:request_latency_bucket{API="Predict",entrypoint="GRPC",model_name="m",le="188.957"}"#,
        r#":tensorflow:serving:runtime_latency_count{API="Predict",model_name="m",runtime="TF1"} 2"#,
        r#"/1",status="success"} 1"#,
    ] {
        assert!(page.contains(line), "{page} lacks {line}");
    }
    assert!(!page.contains("made-up"));
}
