//! Compiles the model with the command that `FERROFLOW` names, or else with the one on the `PATH`.

use std::env;
use std::path::Path;
use std::process::Command;

const MODEL: &str = "../colours";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={MODEL}");
    println!("cargo::rerun-if-env-changed=FERROFLOW");
    let bundle = Path::new(&env::var("OUT_DIR")?).join("colours.ffb");
    let mut command = Command::new(env::var_os("FERROFLOW").unwrap_or("ferroflow".into()));
    let status = command.args(["compile", MODEL, "-o"]).arg(bundle).status();
    let status = status.map_err(|cause| format!("cannot run {command:?}: {cause}"))?;
    if status.success() { Ok(()) } else { Err("the model was not compiled".into()) }
}
