//! Finds libraries that come inside Python packages.

use std::path::PathBuf;
use std::process::Command;

/// Imports neither the package nor anything from the working directory.
const FIND: &str = "import sys; sys.path = [path for path in sys.path if path]; import importlib.util; \
    print(importlib.util.find_spec(sys.argv[1]).submodule_search_locations[0], end='')";

/// The folder of a package of `python3`.
pub fn package(name: &str) -> Option<PathBuf> {
    let output = Command::new("python3").args(["-c", FIND, name]).output().ok()?;
    str::from_utf8(&output.stdout).ok().filter(|folder| !folder.is_empty()).map(PathBuf::from)
}
