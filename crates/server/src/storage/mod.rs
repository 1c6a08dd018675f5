//! Where models and configuration files lie: on a file system, or in an object store.

mod remote;

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};
use std::{fmt, fs, io};

use tempfile::TempDir;
use tensor::{Error, Result};
use walkdir::WalkDir;

use self::remote::Remote;
use crate::lock;

#[derive(Clone, PartialEq)]
pub enum Location {
    Local(PathBuf),
    Remote(Remote),
}

/// A file within a folder. Two listings are equal if nothing was written between them.
#[derive(Clone, PartialEq)]
pub struct File {
    pub path: PathBuf,
    size: u64,
    pub changed: SystemTime,
}

/// A folder on a file system, which is removed with this if it is a copy.
pub struct Folder {
    pub path: PathBuf,
    /// The path or URI that it was asked for by.
    pub origin: String,
    _copy: Option<TempDir>,
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once("://") {
            Some(("file", path)) => Ok(Self::Local(path.into())),
            Some((scheme, rest)) if !scheme.contains('/') => Remote::parse(scheme, rest).map(Self::Remote),
            _ => Ok(Self::Local(text.into())),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }

    pub fn is_relative(&self) -> bool {
        matches!(self, Self::Local(path) if path.is_relative())
    }

    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(name)),
            Self::Remote(remote) => Self::Remote(remote.join(name)),
        }
    }

    /// Whether it is `root` or lies under it, links followed. Neither need exist.
    pub fn is_within(&self, root: &Self) -> bool {
        match (self, root) {
            (Self::Local(path), Self::Local(root)) => {
                resolve(path).zip(resolve(root)).is_some_and(|(path, root)| path.starts_with(root))
            }
            (Self::Remote(remote), Self::Remote(root)) => remote.is_within(root),
            _ => false,
        }
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        match self {
            Self::Local(path) => formats::read(path),
            Self::Remote(remote) => remote.read(),
        }
    }

    /// The names of a folder's entries, in order.
    pub fn children(&self) -> Result<Vec<String>> {
        let mut names = match self {
            Self::Local(path) => {
                let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
                let names =
                    fs::read_dir(path).and_then(|entries| entries.map(|entry| entry.map(name)).collect());
                names.map_err(|cause| Error::io(path, cause))?
            }
            Self::Remote(remote) => remote.children()?,
        };
        names.sort_unstable();
        Ok(names)
    }

    /// All the files under a folder, in order. A local one that cannot be seen is left to whatever needs it.
    pub fn files(&self) -> Result<Vec<File>> {
        let root = match self {
            Self::Local(root) => root,
            Self::Remote(remote) => return remote.files(),
        };
        let file = |entry: walkdir::DirEntry| {
            let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            // Unlike the time of modification, a copy cannot carry this one over.
            let changed = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec() as u32);
            let path = entry.path().strip_prefix(root).ok()?.into();
            Some(File { path, size: metadata.len(), changed: SystemTime::UNIX_EPOCH + changed })
        };
        Ok(WalkDir::new(root)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter_map(file)
            .collect())
    }

    /// The folder itself, or a copy of its `files`.
    pub fn fetch(&self, files: &[File]) -> Result<Folder> {
        match self {
            Self::Local(path) => Ok(Folder { path: path.clone(), origin: self.to_string(), _copy: None }),
            Self::Remote(remote) => {
                let copy = new_copy().map_err(|cause| Error::io(&std::env::temp_dir(), cause))?;
                files.iter().try_for_each(|file| remote.download(&file.path, copy.path()))?;
                Ok(Folder { path: copy.path().into(), origin: self.to_string(), _copy: Some(copy) })
            }
        }
    }
}

/// Holds the copies of all remote versions.
static COPIES: Mutex<Option<TempDir>> = Mutex::new(None);

fn new_copy() -> io::Result<TempDir> {
    let mut copies = lock(&COPIES);
    let all = copies.take().map_or_else(|| TempDir::with_prefix("ferroflow-"), Ok)?;
    TempDir::new_in(copies.insert(all))
}

/// For the end of the process, which does not free its models.
pub fn remove_copies() {
    lock(&COPIES).take();
}

/// Where a path leads, as far as it exists, and plain names from there on.
fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    let is_plain = rest.components().all(|component| matches!(component, Component::Normal(_)));
    Some(existing.canonicalize().ok().filter(|_| is_plain)?.join(rest))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(remote) => remote.fmt(f),
        }
    }
}
