//! Names this build, so that it never runs bytecode that another has made.
//!
//! A published crate has no neighbours, and its version names it. In a checkout, the sources that make or run
//! bytecode do.

use std::hash::Hasher;
use std::path::Path;
use std::{env, fs};

use siphasher::sip::SipHasher13;
use walkdir::WalkDir;

const CRATES: [&str; 8] = ["tensor", "kernels", "media", "runtime", "ir", "ops", "compiler", "bundle"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut hasher = SipHasher13::new();
    println!("cargo::rerun-if-changed=build.rs");
    for folder in
        CRATES.map(|name| format!("../{name}/src")).iter().filter(|folder| Path::new(folder).is_dir())
    {
        println!("cargo::rerun-if-changed={folder}");
        for entry in WalkDir::new(folder).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_some_and(|extension| extension == "rs") {
                fs::read_to_string(path)?.lines().for_each(|line| hasher.write(line.as_bytes()));
            }
        }
    }
    println!("cargo::rustc-env=FERROFLOW_BUILD={}+{:016x}", env::var("CARGO_PKG_VERSION")?, hasher.finish());
    Ok(())
}
