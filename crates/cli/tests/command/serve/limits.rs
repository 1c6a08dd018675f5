use flate2::Compression;
use flate2::write::GzEncoder;
use formats::proto::tensor_shape_proto::Dim;

use super::*;

const POST: &str = "POST /v1/models/m:predict";
const ENDLESS: &str = r#"{"signature_name": "spin", "instances": [-1]}"#;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

#[test]
fn what_is_too_large_is_refused_before_it_is_made() {
    let server = Server::simple("--max-request-bytes 100000 --max-memory-bytes 400000000");
    let padded = |spaces| format!(r#"{{"instances": [1]{}}}"#, " ".repeat(spaces)).into_bytes();
    assert_refusal(response(server.send(POST, "", &padded(5_000_000))), 413, "--max_request_bytes");
    assert_refusal(
        response(server.send(POST, "Content-Encoding: GZIP\r\n", &gzip(&padded(90_000)))),
        200,
        "[3.0]",
    );
    assert_refusal(
        response(server.send(POST, "Content-Encoding: gzip\r\n", &gzip(&padded(200_000)))),
        413,
        "inflated",
    );
    assert_refusal(response(server.send(POST, "Content-Encoding: gzip\r\n", b"{}")), 400, "does not inflate");
    assert_refusal(
        server.post("m:predict", json!({ "inputs": vec![0; 30_000] })),
        429,
        "--max_request_bytes",
    );

    let mut declared = request("", [("x", Tensor::new(&[0], &[0.0_f32; 0]))]);
    let gzipped = [("grpc-encoding", "gzip")];
    assert!(server.call_raw(PREDICT, &gzipped, framed(1, &gzip(&declared.encode_to_vec()))).is_ok());
    assert_refusal(
        server.call_raw(PREDICT, &gzipped, framed(1, &gzip(&[0; 200_000]))).unwrap_err(),
        8,
        "inflated",
    );
    assert_refusal(
        server.call_raw(PREDICT, &[], framed(0, &[0; 200_000])).unwrap_err(),
        8,
        "--max_request_bytes",
    );
    declared
        .inputs
        .values_mut()
        .for_each(|x| x.tensor_shape.get_or_insert_default().dim = vec![Dim { size: 1 << 33 }]);
    assert_refusal(server.predict(&declared).unwrap_err(), 8, "tensors declare");

    let fill =
        |shape: &str| server.post("m:predict", format!(r#"{{"signature_name": "fill", "inputs": {shape}}}"#));
    assert_refusal(fill("[1000, 1000, 1000]"), 429, "cannot allocate");
    assert_refusal(fill("[1000000000, 0]"), 429, "--max_pending_bytes");
    let context = json!({ "context": { "name": "a".repeat(5000) }, "examples": vec![json!({}); 100] });
    assert_refusal(server.post("m:regress", context), 429, "with their context");
    assert_eq!(server.answering("m"), Some(1));
}

#[test]
fn a_message_is_not_decoded_into_more_than_is_free() {
    let server = Server::simple("--max-pending-bytes 4000000");
    // Each pair of bytes is an empty entry of `inputs`.
    assert_refusal(
        server.call_raw(PREDICT, &[], framed(0, &[0x12, 0].repeat(50_000))).unwrap_err(),
        8,
        "--max_pending_bytes",
    );
    assert!(server.predict(&request("", [("x", Tensor::new(&[25_000], &[0.0_f32; 25_000]))])).is_ok());
}

#[test]
fn only_tensors_are_limited_in_depth() {
    let server = Server::simple("");
    let nested = |depth: usize| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    let echo = |depth| {
        server
            .post("m:predict", format!(r#"{{"signature_name": "echo_int32", "inputs": {}}}"#, nested(depth)))
    };
    assert_refusal(echo(254), 200, &nested(254));
    assert_refusal(echo(255), 400, "more than 254 deep");
    assert_refusal(echo(500_000), 400, "more than 254 deep");
    assert_eq!(
        server.answer("m:predict", format!(r#"{{"other": {}, "inputs": 1}}"#, nested(500_000)))["outputs"],
        3.0
    );
}

#[test]
fn a_deadline_stops_a_loop_and_frees_its_thread() {
    let server = Server::simple("--rest_api_timeout_in_ms=300 --rest_api_num_threads=1 --grpc_max_threads=1");
    let spin =
        |trips: i64| framed(0, &request("spin", [("ids", Tensor::new(&[1], &[trips]))]).encode_to_vec());
    for _ in 0..3 {
        // Short loops teach the server that this signature is quick.
        (0..5).for_each(|_| _ = server.call_raw(PREDICT, &[], spin(1)).unwrap());
        assert_refusal(
            server.call_raw(PREDICT, &[("grpc-timeout", "50m")], spin(-1)).unwrap_err(),
            4,
            "Deadline",
        );
        assert_refusal(server.post("m:predict", ENDLESS), 504, "Deadline");
    }
    assert_refusal(server.call_raw(PREDICT, &[("grpc-timeout", "0n")], spin(1)).unwrap_err(), 4, "Deadline");
    assert!(server.call_raw(PREDICT, &[], spin(10_000)).is_ok());
}

#[test]
fn overload_is_shed_and_clients_that_leave_free_their_places() {
    let server = Server::simple("--max_pending_requests=2 --rest_api_timeout_in_ms=0");
    let waiting = [(); 2].map(|()| server.send(POST, "", ENDLESS.as_bytes()));
    // Asking takes a place too, so a request for one that has none is sent again.
    let mut more = Vec::new();
    eventually(|| {
        more.push(server.send(POST, "", ENDLESS.as_bytes()));
        server.get("/v1/models/m").0 == 503
    });
    assert_eq!(server.get("/livez").0, 200);
    drop((waiting, more));
    eventually(|| server.answering("m") == Some(1));
}

#[test]
fn slow_clients_are_cut_off_and_idle_ones_are_not() {
    let server = Server::simple("--slow_client_timeout_in_ms=400");
    let started = |text: &str| {
        let mut stream = server.connect();
        stream.write_all(text.as_bytes()).map(|()| stream).unwrap()
    };
    let mut idle = started("GET /livez HTTP/1.1\r\n\r\n");
    let (silent, half_head) = (started(""), started("GET /livez HTTP/1.1\r\nHo"));
    let half_body = started(&format!("{POST} HTTP/1.1\r\nContent-Length: 99\r\n\r\n{{"));
    assert_refusal(response(half_body), 408, "too slowly");
    assert_eq!([silent, half_head].map(whole_response), ["", ""]);

    sleep(Duration::from_millis(400));
    idle.write_all(b"GET /livez HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
    assert_eq!(whole_response(idle).matches("200 OK").count(), 2);
}
