//! Compiled programs on disk. A file is named by a hash of the platform and the program, and ends in a checksum.

use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

use foreign::pjrt::Executable;
use siphasher::sip128::{Hasher128, SipHasher};
use tensor::Result;

use super::Shared;

/// The cache only saves time, so whatever is wrong with it is passed over.
pub(super) fn compile(shared: &Shared, text: &str) -> Result<Executable> {
    let (client, mut hasher) = (shared.client, SipHasher::new());
    // A program for a CPU uses all of its instruction set.
    (&client.platform, &client.build, shared.target.isa.to_string(), text).hash(&mut hasher);
    let file = shared
        .settings
        .cache
        .as_ref()
        .map(|folder| folder.join(format!("{:032x}.pjrt", hasher.finish128().as_u128())));
    let checksum = |bytes: &[u8]| SipHasher::new().hash(bytes).as_bytes();
    if let Some(bytes) = file.as_ref().and_then(|file| formats::read(file).ok())
        && let Some((bytes, _)) = bytes.split_last_chunk().filter(|(bytes, sum)| checksum(bytes) == **sum)
        && let Ok(executable) = Executable::load(client, bytes)
    {
        return Ok(executable);
    }
    let executable = Executable::compile(client, text)?;
    shared.compilations.fetch_add(1, Relaxed);
    if let Some(file) = file
        && let Ok(bytes) = executable.serialize()
    {
        _ = formats::write_atomically(&file, &[&bytes[..], &checksum(&bytes)].concat());
    }
    Ok(executable)
}
