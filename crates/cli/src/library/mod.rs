//! The sources that `compile --emit library` writes around a bundle.

mod class;

use std::fs;
use std::path::Path;

use ferroflow::{Error, Interface, Model, Result};
use formats::write_atomically;
use tensor::error;

pub use self::class::ClassName;

/// In each, `@KEY@` stands for a value that is already spelled as source.
const TEMPLATES: [(&str, &str); 5] = [
    (".h", include_str!("model.h")),
    (".c", include_str!("model.c")),
    (".hpp", include_str!("model.hpp")),
    ("_test.cc", include_str!("test.cc")),
    ("_benchmark.cc", include_str!("benchmark.cc")),
];

pub fn write(model: &Model, interface: &Interface, folder: &Path, class: Option<&ClassName>) -> Result<()> {
    let folder = std::path::absolute(folder).map_err(|cause| Error::io(folder, cause))?;
    let name = folder
        .file_name()
        .and_then(|name| name.to_str())
        .filter(|name| is_identifier(name) && !name.eq_ignore_ascii_case("ferroflow"));
    let name = name.ok_or_else(|| {
        error!(
            InvalidArgument,
            "{}: a library's folder names its files and functions, so it must be a C identifier",
            folder.display()
        )
    })?;
    let (class, bundle) =
        (class.cloned().unwrap_or_else(|| ClassName::after(name)), folder.join(format!("{name}.ffb")));
    let mut values = class::values(interface, &class)?;
    // The assembler reads the path from a string within a string.
    let path = literal(literal(bundle.as_os_str().as_encoded_bytes()).as_bytes());
    values.extend([("name", name.into()), ("NAME", name.to_uppercase()), ("path", path)]);

    // Only a folder that this made is removed, and only while it is empty.
    let is_new = !folder.exists();
    fs::create_dir_all(&folder).map_err(|cause| Error::io(&folder, cause))?;
    model.compile(interface, &bundle).inspect_err(|_| _ = is_new.then(|| fs::remove_dir(&folder)))?;
    for (suffix, template) in TEMPLATES {
        // One pass, so that no value is taken for a key.
        let value = |key: &str| values.iter().find(|(known, _)| *known == key).map_or("", |(_, value)| value);
        let text: String = template
            .split('@')
            .enumerate()
            .map(|(index, part)| if index % 2 == 1 { value(part) } else { part })
            .collect();
        write_atomically(&folder.join(format!("{name}{suffix}")), text.as_bytes())?;
    }
    bundle::HEADERS.iter().try_for_each(|(file, text)| write_atomically(&folder.join(file), text.as_bytes()))
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A string of C or of the assembler, which is safe within a `//` comment too.
fn literal(bytes: &[u8]) -> String {
    let spell = |&byte: &u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b" _-+.,:/()[]".contains(&byte) => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", String::from_iter(bytes.iter().map(spell)))
}
