//! Compiles the model with the command that `FERROFLOW` names, or else with the one on the `PATH`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const MODEL: &str = "../colours";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={MODEL}");
    println!("cargo::rerun-if-env-changed=FERROFLOW");
    let bundle = Path::new(&env::var("OUT_DIR")?).join("colours.ffb");
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join("ferroflow"))
        .find(|file| file.is_file());
    let program =
        env::var_os("FERROFLOW").map(PathBuf::from).or(on_path).ok_or("ferroflow is not on the PATH")?;
    // The library opens only the bundles of its own version, so a new command must compile the model again.
    println!("cargo::rerun-if-changed={}", program.display());
    let mut command = Command::new(program);
    let status = command.args(["compile", MODEL, "-o"]).arg(bundle).status();
    let status = status.map_err(|cause| format!("cannot run {command:?}: {cause}"))?;
    if status.success() { Ok(()) } else { Err("the model was not compiled".into()) }
}
