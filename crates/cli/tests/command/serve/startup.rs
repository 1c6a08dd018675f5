use std::os::unix::net::{UnixListener, UnixStream};

use super::*;
use crate::{COLOURS, DOUBLE, assert_refused};

#[test]
fn the_printed_command_works() {
    let server = Server::start(COLOURS);
    eventually(|| server.log().contains("$ curl"));
    let words = shlex::split(server.log().split_once("$ curl").unwrap().1).unwrap();
    let path = words[0].strip_prefix(&format!("http://127.0.0.1:{}/v1/models/", server.rest_port)).unwrap();
    assert_eq!((path, &*words[1]), ("colours:predict", "-d"));
    assert!(server.answer(path, &words[2])["outputs"]["colour"][0].is_string());
}

#[test]
fn what_cannot_be_served_is_refused_at_once() {
    let scratch = Scratch::new();
    assert_refused("serve", &["no model to serve"]);
    assert_refused(&format!("serve {DOUBLE}"), &["only a SavedModel"]);
    assert_refused("serve docs", &["holds no SavedModel"]);
    assert_refused(
        &format!("serve {}", scratch.colours("cut", "data", |bytes| bytes.truncate(9))),
        &["truncated"],
    );
    assert_refused(&format!("serve {COLOURS} --tags gpu"), &["no MetaGraph has the tags"]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_refused(
        &format!("serve {COLOURS} --port {}", taken.local_addr().unwrap().port()),
        &["cannot listen on 127.0.0.1"],
    );
}

#[test]
fn as_upstream_it_fails_as_upstream_does() {
    let scratch = Scratch::new();
    let model = format!("--model_base_path={}", root().join(FIXTURE).display());
    let file = |flag: &str, text: &str| format!("--{flag}={}", scratch.file(flag, text));
    scratch.file("lite/1/model.tflite", "");
    for (line, cause) in [
        ("--help".into(), "--model_base_path"),
        ("--port=many".into(), "--model_base_path"),
        (String::new(), "Failed to start server. Error: INVALID_ARGUMENT: there is no model"),
        ("--model_base_path=relative".into(), "absolute path or URI"),
        (format!("{model} --port=0"), "grpc_socket_path must be set"),
        (format!("{model} --use_alts_credentials"), "not supported"),
        (format!("{model} {}", file("batching_parameters_file", "")), "without setting"),
        (format!("{model} {}", file("ssl_config_file", r#"server_cert: "/etc/cert.pem""#)), "and not a path"),
        (
            file("model_config_file", "model_config_list {\n confg {} }"),
            "text-format tensorflow.serving.ModelServerConfig",
        ),
        (
            format!(
                "--model_base_path={} --max_num_load_retries=1 --load_retry_interval_micros=-1",
                scratch.path("lite")
            ),
            "model.tflite",
        ),
    ] {
        let output = as_upstream(&format!("--host=127.0.0.1 {line}")).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.code() == Some(255) && printed.contains(cause), "{line}: {printed}");
    }
    let version = as_upstream("--version").output().unwrap();
    assert!(version.status.success() && version.stdout.starts_with(b"TensorFlow ModelServer: "));
}

#[test]
fn as_upstream_it_waits_for_a_model_and_tolerates_other_flags() {
    let scratch = Scratch::new();
    let socket = scratch.path("socket");
    drop(UnixListener::bind(&socket).unwrap());
    let platform = r#"platform_configs { key: "tensorflow" value { source_adapter_config {
        [type.googleapis.com/tensorflow.serving.SavedModelBundleSourceAdapterConfig] { legacy_config {
            session_config { gpu_options { allow_growth: true } intra_op_parallelism_threads: 1 }
            batching_parameters { max_batch_size { value: 2 } } } } } } }"#;
    let server = Server::spawn(as_upstream(&format!(
        "--model_name=first --model_name=m --model_base_path={} --new_flag=1 --mixed_precision=bfloat16 \
         --file_system_poll_wait_seconds=0.02 --grpc_socket_path={socket} --platform_config_file={} \
         --grpc_channel_arguments=grpc.so_reuseaddr=1,grpc.max_send_message_length=9",
        scratch.path("m"),
        scratch.file("platform", platform),
    )));
    eventually(|| server.log().contains("cannot look for versions"));
    assert!(TcpStream::connect(("127.0.0.1", server.grpc_port)).is_err());
    publish(&scratch, "m/1", 1);
    let server = server.listening();
    assert!(
        server.log().contains("unknown argument: --new_flag=1")
            && server.log().contains("--mixed_precision has no effect")
    );
    assert_eq!(server.answering("m"), Some(1));
    assert_refusal(server.post("m:predict", r#"{"inputs": [1, 2, 3]}"#), 400, "maximum input batch size 2");
    assert_refusal(
        server.predict(&request("", [("x", Tensor::new(&[1], &[1.0_f32]))])).unwrap_err(),
        8,
        "larger than max",
    );
    UnixStream::connect(socket).unwrap();
}

#[test]
fn sigterm_lets_accepted_requests_end() {
    let mut server = Server::simple("--drain_delay_seconds=1");
    let (body, mut slow, _idle) = (r#"{"inputs": [1]}"#, server.connect(), server.connect());
    write!(slow, "POST /v1/models/m:predict HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    server.terminate();
    eventually(|| server.get("/readyz").0 == 503);
    eventually(|| TcpStream::connect(("127.0.0.1", server.rest_port)).is_err());
    slow.write_all(body.as_bytes()).unwrap();
    let text = whole_response(slow);
    assert!(text.contains("connection: close") && text.ends_with("[3.0]}\n"), "{text}");
    assert!(server.exit_status().success());
}

#[test]
fn a_mistake_in_an_s3_variable_is_named() {
    for (key, cause) in [("a", "AWS_ENDPOINT is not"), ("a\n", "AWS_ACCESS_KEY_ID holds")] {
        // Both are refused before any connection is made.
        let endpoint = format!("{}127.0.0.1:{}", if key == "a" { "" } else { "http://" }, super::free_port());
        let mut command = crate::command("serve s3://models/m");
        command.env_clear().envs([
            ("AWS_ENDPOINT_URL", &*endpoint),
            ("AWS_ACCESS_KEY_ID", key),
            ("AWS_SECRET_ACCESS_KEY", "b"),
        ]);
        let mut server = Server::spawn(command);
        eventually(|| server.log().contains(cause) || server.child.try_wait().unwrap().is_some());
        assert!(server.log().contains(cause), "{}", server.log());
    }
}
