//! Reading untrusted files, and writing files whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use tensor::{Error, Result, ensure, error};

/// Protobuf allows 2 GiB, and the text form of a message is up to four times as long.
const MAX_FILE_BYTES: u64 = 8 << 30;

/// Opens a regular file and tells its size. A pipe or a device in its place could block or never end.
pub fn open(path: &Path) -> Result<(File, u64)> {
    let failed = |cause| Error::io(path, cause);
    let metadata = fs::metadata(path).map_err(failed)?;
    ensure!(metadata.is_file(), "{}: not a regular file", path.display());
    Ok((File::open(path).map_err(failed)?, metadata.len()))
}

/// Reads a regular file of up to 8 GiB.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut file, size) = open(path)?;
    read_open(path, &mut file, size)
}

pub fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(read(path)?)
        .map_err(|cause| error!(DataLoss, "{}: not UTF-8 text: {}", path.display(), cause.utf8_error()))
}

pub(crate) fn read_open(path: &Path, file: &mut File, size: u64) -> Result<Vec<u8>> {
    ensure!(size <= MAX_FILE_BYTES, ResourceExhausted, "{}: the file is over 8 GiB", path.display());
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(|cause| Error::io(path, cause))?;
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        DataLoss,
        "{}: this is a Git LFS pointer, not the file itself: run `git lfs pull`",
        path.display()
    );
    Ok(bytes)
}

pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// The folders that a model may read from. The default has none.
#[derive(Clone, Debug, Default)]
pub struct ReadScope(Vec<PathBuf>);

impl ReadScope {
    pub fn allow(&mut self, folder: &Path) -> Result<()> {
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        self.0.push(folder.canonicalize().map_err(|cause| Error::io(folder, cause))?);
        Ok(())
    }

    /// As [`Self::resolve`], for a path that need not exist. A refusal does not tell whether it does.
    pub(crate) fn admit(&self, path: &Path) -> Option<PathBuf> {
        let path = std::path::absolute(path).ok()?;
        let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
        let mut target = self.resolve(existing).ok()?;
        for component in path.strip_prefix(existing).ok()?.components() {
            let Component::Normal(name) = component else { return None };
            target.push(name);
        }
        Some(target)
    }

    /// Where `path` leads, links followed, if that is inside one of the folders.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let target = path.canonicalize().map_err(|cause| Error::io(path, cause))?;
        if self.0.iter().any(|folder| target.starts_with(folder)) {
            return Ok(target);
        }
        Err(error!(
            PermissionDenied,
            "{}: it leads to {}, but a model may read only its own files: copy it into the model's folder",
            path.display(),
            target.display()
        ))
    }
}

/// Writes a file so that it is never seen half written. A device or a pipe is simply written to.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    stream_atomically(path, &mut |file| file.write_all(bytes))
}

/// As [`write_atomically`], for contents that `fill` writes piece by piece.
pub fn stream_atomically(path: &Path, fill: &mut dyn FnMut(&mut File) -> io::Result<()>) -> Result<()> {
    let mut draft = Draft::new(path)?;
    fill(draft.file()).map_err(|cause| Error::io(path, cause))?;
    draft.commit()
}

/// A file that takes its name only once it is committed.
pub struct Draft {
    path: PathBuf,
    file: File,
    /// Its name meanwhile, and the one that it gets. A stream has neither.
    names: Option<(tempfile::TempPath, PathBuf)>,
}

impl Draft {
    pub fn new(path: &Path) -> Result<Self> {
        let open = || -> io::Result<_> {
            let existing = fs::metadata(path).ok();
            // `/dev/stdout` may lead to a regular file, which its writer has open and must not lose.
            let is_stream =
                ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|p| path.starts_with(p));
            if is_stream || existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
                return Ok((File::options().append(true).open(path)?, None));
            }
            // A link stays, and its target is replaced.
            let target = if existing.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
            // `File::create_new` gives the permissions of any new file, where a temporary one would be private.
            let (file, name) = tempfile::Builder::new()
                .make_in(target.parent().unwrap_or(&target), |path| File::create_new(path))?
                .into_parts();
            existing.map(|metadata| file.set_permissions(metadata.permissions())).transpose()?;
            Ok((file, Some((name, target))))
        };
        open()
            .map(|(file, names)| Self { path: path.into(), file, names })
            .map_err(|cause| Error::io(path, cause))
    }

    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    pub fn commit(self) -> Result<()> {
        self.names.map_or(Ok(()), |(name, target)| {
            name.persist(target).map_err(|cause| Error::io(&self.path, cause.error))
        })
    }
}
