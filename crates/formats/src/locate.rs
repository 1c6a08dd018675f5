//! Finds the model that a path means, or says what to do with what is there.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use tensor::{Error, Result, bail, error};

use crate::files;
use crate::saved_model::{MAIN_FILES, main_file};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelPath {
    /// The folder.
    SavedModel(PathBuf),
    /// The `.pb` or `.pbtxt` file.
    GraphDef(PathBuf),
    /// The `.mlir` file.
    Mlir(PathBuf),
    /// The `.tflite` file.
    Tflite(PathBuf),
    /// The `.ffb` file.
    Bundle(PathBuf),
}

/// What a bundle starts with. As in PNG, a transfer in text mode would change it.
pub const BUNDLE_MAGIC: &[u8] = b"\x89FFB\r\n\x1a\n";

const KERAS: &str = "this is a Keras model, which holds no TensorFlow graph: export it with \
    `keras.models.load_model(PATH).export(FOLDER)` and give that folder";
const ARCHIVE: &str = "this is an archive: unpack it and give the folder that holds saved_model.pb";
const ONNX: &str = "ONNX models are not supported: give a TensorFlow SavedModel or GraphDef";
const CHECKPOINT: &str = "this is a training checkpoint, not a model to serve: restore it in TensorFlow, \
    export it with `tf.saved_model.save` or `model.export`, and give that folder";
const HUB_MODULE: &str = "this is a TF1 Hub module, which only tensorflow_hub can initialize: load it with \
    `m = hub.load(PATH)`, save it with `tf.saved_model.save(m, FOLDER, m.signatures)`, and give that folder";
const BYTECODE: &str = "MLIR bytecode is not supported: give the module as text";
const PART: &str = "this is only a part of a model";

/// How many entries the search for a model near by may look at.
const MAX_SEARCHED: usize = 2000;

/// Understands a SavedModel folder, its `saved_model.pb`, a folder of numbered versions, a GraphDef, MLIR text, and
/// a bundle or a TFLite model or a folder with one.
pub fn locate(path: &Path) -> Result<ModelPath> {
    let metadata = fs::metadata(path).map_err(|cause| match path.with_added_extension("index").exists() {
        true => refuse(path, CHECKPOINT),
        false => Error::io(path, cause),
    })?;
    if metadata.is_dir() {
        return locate_in(path);
    }
    if MAIN_FILES.iter().any(|main| path.ends_with(main)) {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        return locate_in(folder);
    }
    let head = head(path)?;
    match advice_by_name(&lowercase_name(path)).or(advice_by_content(&head)) {
        _ if head == BUNDLE_MAGIC => Ok(ModelPath::Bundle(path.into())),
        _ if head.ends_with(b"TFL3") => Ok(ModelPath::Tflite(path.into())),
        Some(advice) => Err(refuse(path, advice)),
        None if is_tflite(path) => Ok(ModelPath::Tflite(path.into())),
        None if lowercase_name(path).ends_with(".mlir") => Ok(ModelPath::Mlir(path.into())),
        None if is_bundle(path) => Ok(ModelPath::Bundle(path.into())),
        None => Ok(ModelPath::GraphDef(path.into())),
    }
}

fn locate_in(folder: &Path) -> Result<ModelPath> {
    if main_file(folder).is_some() {
        if folder.join("tfhub_module.pb").exists() {
            bail!(Unimplemented, "{}: {HUB_MODULE}", folder.display());
        }
        return Ok(ModelPath::SavedModel(folder.into()));
    }
    let entries = entries(folder).map_err(|cause| Error::io(folder, cause))?;
    let version = |path: &Path| path.file_name()?.to_str()?.parse::<u64>().ok();
    let versions = entries.iter().filter(|path| version(path).is_some() && holds_model(path));
    if let Some(latest) = versions.max_by_key(|path| version(path)) {
        return locate_in(latest);
    }
    if let Some(file) = lone_file(folder) {
        return locate(&file);
    }
    let is_graph = |path: &&PathBuf| {
        let name = lowercase_name(path);
        (name.ends_with(".pb") || name.ends_with(".pbtxt")) && advice_by_name(&name).is_none()
    };
    let advice =
        |path: &PathBuf| Some((advice_by_name(&lowercase_name(path)).filter(|&a| a != PART)?, path.clone()));
    let hint = if let Some(model) = model_near(folder) {
        format!("; there is one in {}", model.display())
    } else if let Some(graph) = entries.iter().find(is_graph) {
        format!("; if {} is a GraphDef, give that file", graph.display())
    } else if let Some((advice, path)) = entries.iter().find_map(advice) {
        format!("; as for {}, {advice}", path.display())
    } else {
        ": it needs a saved_model.pb or saved_model.pbtxt, or numbered versions that have one".into()
    };
    Err(error!(NotFound, "{}: this folder holds no SavedModel{hint}", folder.display()))
}

fn is_bundle(path: &Path) -> bool {
    lowercase_name(path).ends_with(".ffb")
}

fn is_tflite(path: &Path) -> bool {
    lowercase_name(path).ends_with(".tflite")
}

fn lone_file(folder: &Path) -> Option<PathBuf> {
    let entries = entries(folder).ok()?;
    [is_bundle, is_tflite].into_iter().find_map(|is_wanted| {
        let mut files = entries.iter().filter(|path| is_wanted(path) && path.is_file());
        files.next().filter(|_| files.next().is_none()).cloned()
    })
}

/// Whether the folder is itself a SavedModel, or has one bundle or TFLite model.
pub fn holds_model(folder: &Path) -> bool {
    main_file(folder).is_some() || lone_file(folder).is_some()
}

fn refuse(path: &Path, advice: &str) -> Error {
    let is_part = advice == PART || advice == CHECKPOINT;
    match path.ancestors().skip(1).take(2).find(|folder| is_part && main_file(folder).is_some()) {
        Some(folder) => error!(
            InvalidArgument,
            "{}: {PART}: give the folder {}",
            path.display(),
            Path::new(".").join(folder).display()
        ),
        None => error!(InvalidArgument, "{}: {advice}", path.display()),
    }
}

fn entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// A SavedModel in the folder above or, breadth first, in those below.
fn model_near(folder: &Path) -> Option<PathBuf> {
    let mut queue = entries(folder).ok()?;
    let above = folder.canonicalize().ok().and_then(|folder| Some(folder.parent()?.to_owned()));
    if let Some(above) = above.filter(|above| main_file(above).is_some()) {
        return Some(above);
    }
    for index in 0..MAX_SEARCHED {
        let path = queue.get(index)?.clone();
        if main_file(&path).is_some() {
            return Some(path);
        }
        if queue.len() < MAX_SEARCHED {
            queue.extend(entries(&path).unwrap_or_default());
        }
    }
    None
}

fn lowercase_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn head(path: &Path) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    files::open(path)?.0.take(8).read_to_end(&mut head).map_err(|cause| Error::io(path, cause))?;
    Ok(head)
}

fn advice_by_name(name: &str) -> Option<&'static str> {
    if ["fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb"].contains(&name) {
        return Some(PART);
    }
    match name.rsplit('.').next()? {
        "keras" | "h5" | "hdf5" => Some(KERAS),
        "onnx" => Some(ONNX),
        "zip" | "tar" | "gz" | "tgz" | "xz" | "bz2" | "zst" | "7z" => Some(ARCHIVE),
        "ckpt" | "index" | "meta" | "checkpoint" => Some(CHECKPOINT),
        extension => extension.starts_with("data-").then_some(CHECKPOINT),
    }
}

fn advice_by_content(head: &[u8]) -> Option<&'static str> {
    match head {
        [0x89, b'H', b'D', b'F', ..] => Some(KERAS),
        [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] => Some(ARCHIVE),
        [b'M', b'L', 0xEF, b'R', ..] => Some(BYTECODE),
        _ => None,
    }
}
