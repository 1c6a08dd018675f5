//! What a model's ops may read and write.

use std::fs;
use std::path::{Path, PathBuf};

use ferroflow::{Code, Model, Options, Result, Tensor};
use tempfile::TempDir;

use crate::{fixture, load, refused, text};

fn run(model: &Model, op: &str, path: &Path, other: impl AsRef<Path>) -> Result<Tensor> {
    Ok(model.function(&["path", "other"], &[op])?.call(&[text(path), text(other)])?.remove(0))
}

/// A model, and the folders that it may read, may write, and may not touch. Each holds `a.txt`.
fn fenced() -> (Model, [PathBuf; 3], TempDir) {
    let (root, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    let folders = ["in", "out", "outside"].map(|name| root.path().join(name));
    for folder in &folders {
        fs::create_dir(folder).and_then(|()| fs::write(folder.join("a.txt"), "old")).unwrap();
    }
    (options.allow_read, options.allow_write) = (vec![folders[0].clone()], vec![folders[1].clone()]);
    (Model::load_with(fixture("state/files.pb"), &options).unwrap(), folders, root)
}

#[test]
fn allowed_folders_can_be_used() {
    let (model, [input, output, _], _root) = fenced();
    assert_eq!(run(&model, "read", &input.join("a.txt"), "").unwrap(), text("old"));
    refused(run(&model, "read", &input.join("b.txt"), ""), Code::NotFound, "b.txt");
    let found = run(&model, "match", &input.join("*.t?t"), "").unwrap();
    assert_eq!(found, text(input.join("a.txt")).reshape(&[1]).unwrap());

    run(&model, "write", &output.join("new/b.txt"), "new").unwrap();
    assert_eq!(run(&model, "read", &output.join("new/b.txt"), "").unwrap(), text("new"));
    let (part, whole) = (output.join("parts/part"), output.join("whole"));
    for word in ["first", "later"] {
        run(&model, "save", &part, word).unwrap();
        run(&model, "merge", &whole, &part).unwrap();
        assert_eq!(run(&model, "restore", &whole, "").unwrap(), text(word));
        assert!(!output.join("parts").exists());
    }
}

#[test]
fn a_constant_in_a_file_obeys_the_same_rules() {
    let root = tempfile::tempdir().unwrap();
    let (graph, data) = (root.path().join("graph.pbtxt"), root.path().join("weights"));
    let node = r#"name: "w" op: "ImmutableConst" attr {key: "dtype" value {type: DT_INT16}}
        attr {key: "shape" value {shape {dim {size: 2}}}}"#;
    fs::write(&graph, format!(r#"node {{{node} attr {{key: "memory_region_name" value {{s: {data:?}}}}}}}"#))
        .unwrap();
    let read = |allowed: &[&Path]| -> Result<Tensor> {
        let mut options = Options::default();
        options.allow_read = allowed.iter().map(Into::into).collect();
        Ok(Model::load_with(&graph, &options)?.function(&[""; 0], &["w"])?.call(&[])?.remove(0))
    };
    fs::write(&data, [1, 0, 0, 1, 9]).unwrap();
    assert_eq!(read(&[root.path()]).unwrap(), Tensor::new(&[2], &[1_i16, 256]).unwrap());
    refused(read(&[]), Code::PermissionDenied, "--allow-read");
    fs::write(&data, [1, 0, 0]).unwrap();
    refused(read(&[root.path()]), Code::Internal, "expected 4 bytes");
}

#[test]
fn a_graph_touches_no_file_by_default() {
    let (model, (_, [folder, ..], _root)) = (load("state/files.pb"), fenced());
    for op in ["read", "match", "restore", "write", "save", "merge"] {
        refused(run(&model, op, &folder.join("a.txt"), "new"), Code::PermissionDenied, "--allow-");
    }
}

#[cfg(unix)]
#[test]
fn no_path_leads_out_of_the_allowed_folders() {
    let (model, [input, output, outside], _root) = fenced();
    std::os::unix::fs::symlink(&outside, output.join("folder")).unwrap();
    std::os::unix::fs::symlink(outside.join("b.txt"), output.join("dangling")).unwrap();
    for way in ["../outside/a.txt", "../outside/b.txt", "absent/../../outside/a.txt", "folder/a.txt"] {
        for op in ["read", "match", "restore", "write", "save", "merge"] {
            refused(run(&model, op, &output.join(way), "new"), Code::PermissionDenied, "--allow-");
        }
    }
    for (op, path) in
        [("write", output.join("dangling")), ("write", input.join("a.txt")), ("save", output.clone())]
    {
        refused(run(&model, op, &path, "new"), Code::PermissionDenied, "--allow-write");
    }
    refused(
        run(&model, "merge", &output.join("whole"), input.join("part")),
        Code::PermissionDenied,
        "--allow-write",
    );
    assert!(run(&model, "match", &output.join("*/a.txt"), "").unwrap().is_empty());
    assert_eq!(
        (outside.read_dir().unwrap().count(), fs::read(outside.join("a.txt")).unwrap()),
        (1, b"old".into())
    );
}
