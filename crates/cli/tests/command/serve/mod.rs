//! Starts servers on loopback, and calls them. TensorFlow's answers come from `tests/fixtures/make_serving.py`.

mod batching;
mod grpc;
mod limits;
mod rest;
mod startup;
mod versions;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferroflow::Tensor;
use formats::proto::TensorProto;
use formats::proto::serving::{ModelSpec, PredictRequest, PredictResponse};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::{Scratch, command, root};

const FIXTURE: &str = "tests/fixtures/serving";
const PATIENCE: Duration = Duration::from_secs(60);
const PREDICT: &str = "/tensorflow.serving.PredictionService/Predict";

/// A status code and its message.
type Refusal = (i32, String);

fn answers(version: u32) -> Value {
    let all: Value =
        serde_json::from_slice(&fs::read(root().join(FIXTURE).join("answers.json")).unwrap()).unwrap();
    all[version.to_string()].clone()
}

/// Puts a model's folder in place in one step.
fn install(from: &str, to: &str) {
    let (from, draft) = (root().join(from), format!("{to}.draft"));
    for entry in WalkDir::new(&from).into_iter().map(Result::unwrap) {
        let target = Path::new(&draft).join(entry.path().strip_prefix(&from).unwrap());
        if entry.path().is_dir() {
            fs::create_dir_all(target).unwrap()
        } else {
            _ = fs::copy(entry.path(), target).unwrap()
        }
    }
    fs::rename(draft, to).unwrap();
}

/// Installs one of the fixture's two versions under any number.
fn publish(scratch: &Scratch, path: &str, version: u32) {
    install(&format!("{FIXTURE}/{version}"), &scratch.path(path));
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came to pass");
        sleep(Duration::from_millis(10));
    }
}

/// Below those that the system gives to clients, and different for each test.
fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 40) as u16 * 250;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

fn as_upstream(line: &str) -> Command {
    let mut command = command(line);
    command.arg0("/usr/bin/tensorflow_model_server");
    command
}

struct Server {
    child: Child,
    grpc_port: u16,
    rest_port: u16,
    logs: Scratch,
}

impl Server {
    /// The fixture's version 1 as the model `m`.
    fn simple(flags: &str) -> Self {
        Self::start(&format!("{FIXTURE}/1 --model-name m {flags}"))
    }

    fn start(line: &str) -> Self {
        Self::spawn(command(&format!("serve {line} --file-system-poll-wait-seconds 0.02"))).listening()
    }

    fn spawn(mut command: Command) -> Self {
        let (grpc_port, rest_port, logs) = (free_port(), free_port(), Scratch::new());
        let log = File::options().create(true).append(true).open(logs.path("log")).unwrap();
        command.args([
            format!("--port={grpc_port}"),
            format!("--rest_api_port={rest_port}"),
            "--host=127.0.0.1".into(),
        ]);
        Self {
            child: command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
            grpc_port,
            rest_port,
            logs,
        }
    }

    fn listening(mut self) -> Self {
        eventually(|| {
            assert!(self.child.try_wait().unwrap().is_none(), "{}", self.log());
            self.log().contains("REST: ")
        });
        self
    }

    fn log(&self) -> String {
        fs::read_to_string(self.logs.path("log")).unwrap()
    }

    fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    fn exit_status(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.rest_port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// Sends a request, and leaves the response unread. `target` is the method and the path.
    fn send(&self, target: &str, headers: &str, body: &[u8]) -> TcpStream {
        let mut stream = self.connect();
        let head = format!(
            "{target} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        stream
    }

    fn get(&self, path: &str) -> (u16, String) {
        response(self.send(&format!("GET {path}"), "", b""))
    }

    /// `path` follows `/v1/models/`.
    fn post(&self, path: &str, body: impl ToString) -> (u16, String) {
        response(self.send(&format!("POST /v1/models/{path}"), "", body.to_string().as_bytes()))
    }

    #[track_caller]
    fn answer(&self, path: &str, body: impl ToString) -> Value {
        let (status, text) = self.post(path, body);
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    /// Which of the fixture's versions answers for a model, if any does.
    fn answering(&self, model: &str) -> Option<u32> {
        let (_, text) = self.post(&format!("{model}:predict"), json!({ "inputs": [1.0, 2.5] }));
        let outputs = serde_json::from_str::<Value>(&text).unwrap()["outputs"].clone();
        [1, 2].into_iter().find(|&version| answers(version)["serving_default"]["y"] == outputs)
    }

    /// As `2 AVAILABLE OK, 1 END OK`.
    fn states(&self, model: &str) -> String {
        let body: Value = serde_json::from_str(&self.get(&format!("/v1/models/{model}")).1).unwrap();
        let state = |entry: &Value| {
            format!("{} {} {}", entry["version"], entry["state"], entry["status"]["error_code"])
        };
        Vec::from_iter(body["model_version_status"].as_array().into_iter().flatten().map(state))
            .join(", ")
            .replace('"', "")
    }

    fn call<M: Message + Default>(&self, method: &str, request: &impl Message) -> Result<M, Refusal> {
        self.call_raw(method, &[], framed(0, &request.encode_to_vec())).map(|bytes| M::decode(bytes).unwrap())
    }

    fn predict(&self, request: &PredictRequest) -> Result<PredictResponse, Refusal> {
        self.call(PREDICT, request)
    }

    fn call_raw(&self, method: &str, headers: &[(&str, &str)], body: Vec<u8>) -> Result<Bytes, Refusal> {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let stream = tokio::net::TcpStream::connect(("127.0.0.1", self.grpc_port)).await.unwrap();
            let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
            let (mut sender, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            let request = hyper::Request::post(format!("http://127.0.0.1{method}"))
                .header("content-type", "application/grpc");
            let request =
                headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            let (head, body) = sender
                .send_request(request.body(Full::new(Bytes::from(body))).unwrap())
                .await
                .unwrap()
                .into_parts();
            if let Some(code) = head.headers.get("grpc-status") {
                let message = percent_encoding::percent_decode(head.headers["grpc-message"].as_bytes())
                    .decode_utf8_lossy();
                return Err((code.to_str().unwrap().parse().unwrap(), message.into()));
            }
            let body = body.collect().await.unwrap();
            assert_eq!(body.trailers().unwrap()["grpc-status"], "0");
            Ok(body.to_bytes().slice(5..))
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
        let log = self.log();
        assert!(std::thread::panicking() || !log.contains("panicked"), "{log}");
        eprintln!("{log}");
    }
}

fn whole_response(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

/// The status and the body.
fn response(stream: TcpStream) -> (u16, String) {
    let text = whole_response(stream);
    (text[9..12].parse().unwrap(), text.split_once("\r\n\r\n").unwrap().1.into())
}

fn framed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

fn spec(signature: &str) -> Option<ModelSpec> {
    Some(ModelSpec { name: "m".into(), signature_name: signature.into(), version_choice: None })
}

fn request<const N: usize>(
    signature: &str,
    inputs: [(&str, ferroflow::Result<Tensor>); N],
) -> PredictRequest {
    let inputs =
        inputs.map(|(name, tensor)| (name.into(), TensorProto::from_tensor(&tensor.unwrap()).unwrap()));
    PredictRequest { model_spec: spec(signature), inputs: inputs.into(), output_filter: Vec::new() }
}

#[track_caller]
fn assert_refusal<C: PartialEq + std::fmt::Debug>((code, text): (C, String), expected: C, part: &str) {
    assert!(code == expected && text.contains(part), "got {code:?} {text}, expected {expected:?} {part}");
}
