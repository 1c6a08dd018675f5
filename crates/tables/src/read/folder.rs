//! The images in a folder and those below it, in the order of their paths.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_schema::{DataType, Field};
use tensor::{Result, ensure, error};
use walkdir::WalkDir;

use super::{Builder, Chunk, Progress, Table, schema_of, text_field};
use crate::Plan;
use crate::binding::{Binding, Guess};

const FILES_IN_CHUNK: usize = 16;
pub const PATH: &str = "path";

/// Hidden files, such as macOS leaves beside each, are none.
pub fn images(folder: &Path) -> impl Iterator<Item = Result<PathBuf>> + use<> {
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let entries = entries
        .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let is_image = |path: &PathBuf| {
        let extension = path.extension().unwrap_or_default();
        ["jpg", "jpeg", "png", "gif", "bmp", "webp"].iter().any(|known| extension.eq_ignore_ascii_case(known))
            && !path.is_dir()
    };
    let paths = entries
        .map(|entry| entry.map(walkdir::DirEntry::into_path).map_err(|cause| error!(NotFound, "{cause}")));
    paths.filter(move |path| path.as_ref().map_or(true, is_image))
}

pub fn open(folder: &Path, plan: &Plan, progress: Progress) -> Result<Table> {
    let (mut paths, names) = (images(folder).zip(1..).peekable(), [PATH.into(), "image".into()]);
    ensure!(
        paths.peek().is_some(),
        NotFound,
        "{}: the folder holds no image; of other files, name each",
        folder.display()
    );
    let binding = Arc::new(Binding::new(plan, &names, Guess::Files(1))?);
    let schema = schema_of(&names, &binding, |column, name| {
        if column == 0 { text_field(name, false) } else { Field::new(name, DataType::Binary, true) }
    });
    let (used, own) = (binding.clone(), schema.clone());
    let next = move || {
        let files = paths
            .by_ref()
            .take(FILES_IN_CHUNK)
            .map(|(path, number)| Ok((path?, number)))
            .collect::<Result<Vec<_>>>();
        let (binding, mut rows, progress) = (used.clone(), Builder::new(own.clone(), 0), progress.clone());
        Some(files).filter(|files| !files.as_ref().is_ok_and(Vec::is_empty)).map(|files| {
            let files = files?;
            Ok(Box::new(move || {
                for (path, number) in files {
                    let name = path.to_string_lossy();
                    match formats::read(&path) {
                        Ok(bytes) => {
                            progress.fetch_add(bytes.len() as u64, Relaxed);
                            rows.push(
                                number,
                                binding.used.iter().map(|&column| Some([name.as_bytes(), &bytes][column])),
                            );
                        }
                        Err(error) => rows.refuse(number, error, name.as_bytes()),
                    }
                }
                rows.finish()
            }) as Chunk)
        })
    };
    Ok(Table { binding, schema, chunks: Box::new(std::iter::from_fn(next)) })
}
