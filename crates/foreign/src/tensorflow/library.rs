//! Finds and opens TensorFlow.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use formats::proto::{self, OpDef, OpList};
use tensor::{Error, Result, ensure, error};

use super::api::{Api, Buffer, Owned, Status, c_string, slice};

/// A process can hold only one TensorFlow, which is never closed.
#[derive(Clone, Copy)]
pub struct Library(pub(super) &'static Api);

impl Library {
    /// `path` is the library, or a folder that holds it. Without one it is that of Python's `tensorflow` package, or
    /// else the system's libtensorflow.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        static OPEN: Mutex<Option<(PathBuf, Library)>> = Mutex::new(None);
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let file = match (path, &*open) {
            (Some(path), _) => file_at(path)?,
            (None, Some((file, _))) => file.clone(),
            (None, None) => wheel().unwrap_or_else(|| format!("{DLL_PREFIX}tensorflow{DLL_SUFFIX}").into()),
        };
        if let Some((first, library)) = &*open {
            let (first, wanted) = (first.display(), file.display());
            ensure!(
                open.as_ref().is_some_and(|open| open.0 == file),
                FailedPrecondition,
                "cannot open {wanted}: this process already has {first}"
            );
            return Ok(*library);
        }
        let advice = if path.is_none() {
            "; install the `tensorflow` package, or give the library's path"
        } else {
            ""
        };
        let library = Self::load(&file).map_err(|cause| {
            Error::new(
                cause.code(),
                format!("cannot open TensorFlow at {}: {}{advice}", file.display(), cause.message()),
            )
        })?;
        Ok(open.insert((file, library)).1)
    }

    fn load(file: &Path) -> Result<Self> {
        // SAFETY: The user has named this library as TensorFlow, and so trusts its code.
        unsafe {
            let api = Box::leak(Box::new(Api::of(crate::open(file)?)?));
            let version = CStr::from_ptr((api.TF_Version)()).to_string_lossy();
            ensure!(version.starts_with("2."), FailedPrecondition, "it has version {version}, and not 2.x");
            Ok(Self(api))
        }
    }

    /// Registers the custom ops of a shared library.
    pub fn load_ops(self, path: &Path) -> Result<()> {
        let file = std::fs::canonicalize(path).map_err(|cause| Error::io(path, cause))?;
        let name = c_string(file.as_os_str().as_encoded_bytes())?;
        // SAFETY: The name is a C string. Deleting the handle leaves the library loaded.
        let loaded = unsafe {
            let handle = Status::new(self.0)?.check(|status| (self.0.TF_LoadLibrary)(name.as_ptr(), status));
            handle.and_then(|handle| Owned::new(handle, self.0.TF_DeleteLibraryHandle))
        };
        loaded.map(drop).map_err(|error| error.at(format_args!("op library {}", path.display())))
    }

    /// All that are registered now.
    pub fn ops(self) -> Result<Vec<OpDef>> {
        // SAFETY: The buffer is new, and its bytes are copied while it lives.
        let bytes = unsafe {
            let owner = Owned::new((self.0.TF_GetAllOpList)(), self.0.TF_DeleteBuffer)?;
            let buffer = &*owner.get().cast::<Buffer>();
            slice(buffer.data, buffer.length).to_vec()
        };
        Ok(proto::decode::<OpList>(bytes.into(), "list of ops")?.op)
    }
}

fn file_at(path: &Path) -> Result<PathBuf> {
    let found = if path.is_dir() {
        let names =
            ["libtensorflow_cc.so.2", "libtensorflow_cc.2.dylib", "libtensorflow.so", "libtensorflow.dylib"];
        let mut files = [path.into(), path.join("lib")]
            .into_iter()
            .flat_map(|folder: PathBuf| names.map(|name| folder.join(name)));
        let missing = || error!(NotFound, "{} holds none of {}", path.display(), names.join(", "));
        files.find(|file| file.is_file()).ok_or_else(missing)?
    } else {
        path.into()
    };
    std::fs::canonicalize(&found).map_err(|cause| Error::io(&found, cause))
}

fn wheel() -> Option<PathBuf> {
    file_at(&crate::python::package("tensorflow")?).ok()
}
