//! The files that a model's ops may touch. Each path that a model names goes through here.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tensor::{Error, Result, Tensor, bail, error};

use crate::checkpoint::write;
use crate::{Checkpoint, ReadScope, SavedModel, files, write_atomically};

/// Descriptors are scarce, so further assets are opened when they are read.
const MAX_OPEN_ASSETS: usize = 64;

/// The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Files {
    readable: ReadScope,
    writable: ReadScope,
    /// Opened with the model, so that they can be read even after its folder is replaced or removed.
    assets: HashMap<PathBuf, Arc<Mutex<File>>>,
    /// The assets that a single-file model holds, under the paths by which its ops ask for them.
    embedded: HashMap<PathBuf, Arc<[u8]>>,
    /// May be read wherever it lies.
    own_checkpoint: Option<Arc<Checkpoint>>,
    /// Tensors are restored one by one, and should not each parse the index.
    last_checkpoint: Arc<Mutex<Option<Arc<Checkpoint>>>>,
}

impl Files {
    /// Allows a SavedModel's own files to be read.
    pub fn of(model: &SavedModel) -> Self {
        let open = |path: &PathBuf| {
            let (file, _) = files::open(&model.scope.resolve(path).ok()?).ok()?;
            Some((path.clone(), Mutex::new(file).into()))
        };
        let assets =
            model.assets.iter().take(MAX_OPEN_ASSETS).filter_map(|asset| open(&asset.path)).collect();
        Self { readable: model.scope.clone(), assets, ..Self::default() }
    }

    pub fn embed(&mut self, path: PathBuf, contents: Arc<[u8]>) {
        self.embedded.insert(path, contents);
    }

    pub fn allow_read(&mut self, folder: &Path) -> Result<()> {
        self.readable.allow(folder)
    }

    /// What may be written may also be read.
    pub fn allow_write(&mut self, folder: &Path) -> Result<()> {
        self.writable.allow(folder).and(self.readable.allow(folder))
    }

    pub fn with_checkpoint(&self, checkpoint: Arc<Checkpoint>) -> Self {
        Self { own_checkpoint: Some(checkpoint), ..self.clone() }
    }

    fn readable(&self, path: &Path) -> Result<PathBuf> {
        let refusal =
            "a model reads only its own files, unless a folder is allowed (--allow-read, allow_read)";
        self.readable.admit(path).ok_or_else(|| error!(PermissionDenied, "{}: {refusal}", path.display()))
    }

    fn writable(&self, path: &Path) -> Result<PathBuf> {
        let refusal = "a model writes only in a folder that is allowed (--allow-write, allow_write)";
        self.writable.admit(path).ok_or_else(|| error!(PermissionDenied, "{}: {refusal}", path.display()))
    }

    /// Where a checkpoint's files go, if all of them may be written.
    fn writable_prefix(&self, prefix: &Path) -> Result<PathBuf> {
        let index = prefix.with_added_extension("index");
        let folder = index.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let Some(name) = prefix.file_name() else { bail!("{}: not a checkpoint's prefix", prefix.display()) };
        Ok(self.writable(folder)?.join(name))
    }

    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        if let Some(contents) = self.embedded.get(path) {
            return Ok(contents.to_vec());
        }
        let Some(asset) = self.assets.get(path) else { return files::read(&self.readable(path)?) };
        let mut file = asset.lock().unwrap_or_else(PoisonError::into_inner);
        let size =
            file.rewind().and_then(|()| file.metadata()).map_err(|cause| Error::io(path, cause))?.len();
        files::read_open(path, file.by_ref(), size)
    }

    /// Makes the folders that are missing.
    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let target = self.writable(path)?;
        let folder = target.parent().unwrap_or(&target);
        fs::create_dir_all(folder).map_err(|cause| Error::io(folder, cause))?;
        write_atomically(&target, bytes)
    }

    /// The paths that match a shell pattern and may be read.
    pub fn matching(&self, pattern: &str) -> Result<Vec<String>> {
        let fixed = &pattern[..pattern.find(['*', '?', '[']).unwrap_or(pattern.len())];
        self.readable(Path::new(fixed.rfind('/').map_or(".", |end| &fixed[..=end])))?;
        // To TensorFlow, two stars are no more than one.
        let mut single = Vec::from_iter(pattern.chars());
        single.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        let paths = glob::glob(&String::from_iter(single).replace("[^", "[!"))
            .map_err(|cause| error!(InvalidArgument, "{pattern:?} is not a pattern: {cause}"))?;
        let allowed = paths.flatten().filter(|path| self.readable(path).is_ok());
        Ok(allowed.map(|path| path.to_string_lossy().into_owned()).collect())
    }

    pub fn checkpoint(&self, prefix: &Path) -> Result<Arc<Checkpoint>> {
        if let Some(own) = self.own_checkpoint.as_ref().filter(|own| own.prefix() == prefix) {
            return Ok(own.clone());
        }
        let index = files::read(&self.readable(&prefix.with_added_extension("index"))?)?;
        let mut last = self.last_checkpoint.lock().unwrap_or_else(PoisonError::into_inner);
        match last.as_ref().filter(|last| last.prefix() == prefix && last.has_index(&index)) {
            Some(last) => Ok(last.clone()),
            None => {
                Ok(last.insert(Checkpoint::open_within(prefix, Some(self.readable.clone()))?.into()).clone())
            }
        }
    }

    /// Saves tensors, each with its name and a slice as in SaveV2's `shape_and_slices`.
    pub fn save(&self, prefix: &Path, tensors: &[(&str, &str, &Tensor)]) -> Result<()> {
        write::save(&self.writable_prefix(prefix)?, tensors)
    }

    /// Makes one checkpoint of several, which are gone afterwards.
    pub fn merge(
        &self,
        parts: &[impl AsRef<Path>],
        prefix: &Path,
        may_lack: bool,
        removes_folders: bool,
    ) -> Result<()> {
        let (prefix, mut opened) = (self.writable_prefix(prefix)?, Vec::new());
        for part in parts {
            match Checkpoint::open_within(&self.writable_prefix(part.as_ref())?, Some(self.writable.clone()))
            {
                Err(error) if error.code() != tensor::Code::NotFound => return Err(error),
                Err(error) if !may_lack => bail!("{}", error.message()),
                part => opened.extend(part),
            }
        }
        if opened.is_empty() {
            bail!("there is no checkpoint to merge");
        }
        write::merge(&opened, &prefix)?;
        let folders = opened.iter().filter_map(|part| part.prefix().parent()).filter(|_| removes_folders);
        // Only an empty folder goes, and never one that was itself allowed.
        let inner =
            folders.filter(|folder| folder.parent().is_some_and(|outer| self.writable(outer).is_ok()));
        inner.for_each(|folder| _ = fs::remove_dir(folder));
        Ok(())
    }
}
