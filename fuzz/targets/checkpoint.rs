//! A checkpoint's index and its data, whatever their checksums. The index is also read as a file of TF1.

#![no_main]

use ferroflow_fuzz::{parts, saved};
use formats::{Checkpoint, read_v1_checkpoint};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(check(bytes)));

fn check(bytes: &[u8]) -> ferroflow::Result<()> {
    let (index, data) = parts(bytes);
    let index = saved("model.index", index);
    for shard in ["00000-of-00001", "00000-of-00002", "00001-of-00002"] {
        saved(&format!("model.data-{shard}"), data);
    }
    _ = read_v1_checkpoint(&index);
    let checkpoint = Checkpoint::open(&index.with_extension(""))?;
    checkpoint.keys().into_iter().for_each(|key| _ = checkpoint.read(key, ""));
    Ok(())
}
