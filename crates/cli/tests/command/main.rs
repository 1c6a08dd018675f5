//! Runs the built command as a user would. TensorFlow's answers come from `tests/fixtures/make_interfaces.py`.

mod bad_input;
mod compile;
mod exec;
mod export;
mod opt;
mod quantize;
mod reports;
mod run;
mod score;
mod serve;
mod stablehlo;
mod verify;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const COLOURS: &str = "examples/colours";
const TOOLBOX: &str = "tests/fixtures/interfaces/toolbox";
const COMPOSITES: &str = "tests/fixtures/interfaces/composites";
const DOUBLE: &str = "tests/fixtures/interfaces/double.pbtxt";
const UNSUPPORTED: &str = "tests/fixtures/interfaces/unsupported.pbtxt";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `line` is split as by a shell.
fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferroflow"));
    command.current_dir(root()).args(shlex::split(line).unwrap());
    command
}

#[track_caller]
fn printed(line: &str) -> String {
    let output = command(line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(line: &str) -> Value {
    serde_json::from_str(&printed(&format!("{line} --json"))).unwrap()
}

#[track_caller]
fn assert_refused(line: &str, causes: &[&str]) {
    assert_refuses(command(line), causes);
}

#[track_caller]
fn assert_refuses(mut command: Command, causes: &[&str]) {
    let (output, line) = (command.output().unwrap(), format!("{command:?}"));
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{line}: {message}");
    assert!(causes.iter().all(|cause| message.contains(cause)), "{line}: {message} lacks one of {causes:?}");
    assert!(output.stdout.is_empty(), "{line}");
}

/// The inputs and TensorFlow's outputs of a recorded call.
fn recorded(case: &str) -> (Value, Value) {
    let text = fs::read(root().join("tests/fixtures/interfaces/answers.json")).unwrap();
    let answers: Value = serde_json::from_slice(&text).unwrap();
    (answers[case]["inputs"].clone(), answers[case]["outputs"].clone())
}

#[track_caller]
fn assert_close(got: &Value, want: &Value) {
    fn close(got: &Value, want: &Value) -> bool {
        match (got, want) {
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| close(a, b))
            }
            (Value::Object(a), Value::Object(b)) => {
                a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| close(a, b))
            }
            _ => got.as_f64().zip(want.as_f64()).map_or(got == want, |(a, b)| (a - b).abs() < 1e-5),
        }
    }
    assert!(close(got, want), "got {got}, expected {want}");
}

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    fn npy(&self, name: &str, tensor: ferroflow::Result<ferroflow::Tensor>) -> String {
        self.file(name, formats::npy::encode(&tensor.unwrap()).unwrap())
    }

    /// A copy of the example model, in which `edit` has changed the files whose names hold `part`.
    fn colours(&self, name: &str, part: &str, edit: fn(&mut Vec<u8>)) -> String {
        for file in ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
        {
            let mut bytes = fs::read(root().join(COLOURS).join(file)).unwrap();
            if file.contains(part) {
                edit(&mut bytes);
            }
            self.file(&format!("{name}/{file}"), bytes);
        }
        self.path(name)
    }

    /// A GraphDef that is one placeholder, `x:0`, with the arguments that fetch it.
    fn placeholder(&self, dtype: &str) -> String {
        let graph = format!(
            r#"node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: {dtype} }} }} }}"#
        );
        self.file(&format!("{dtype}.pbtxt"), graph) + " --output x:0"
    }
}
