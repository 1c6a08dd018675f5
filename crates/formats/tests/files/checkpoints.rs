use std::fs;

use ferroflow_formats::Checkpoint;
use prost::encoding::{decode_varint, encode_varint};
use tensor::{DType, Result, Tensor};

use crate::{damaged, expected, fixture, read, refused, scratch_copy};

fn assert_matches_tensorflow(checkpoint: &Checkpoint) {
    for (name, proto) in expected("checkpoint/expected.pb") {
        let (key, slice) = name.split_once('|').unwrap();
        assert_eq!(checkpoint.read(key, slice).unwrap(), proto.to_tensor().unwrap(), "{name}");
    }
}

#[test]
fn tensors_and_slices_match_tensorflow() {
    let folder = scratch_copy("checkpoint");
    fs::write(folder.path().join("model.data-00000-of-00001"), "a stale shard").unwrap();
    let checkpoint = Checkpoint::open(&folder.path().join("model")).unwrap();
    drop(folder);
    assert_matches_tensorflow(&checkpoint);
    assert_eq!(checkpoint.read("words", "").unwrap(), checkpoint.read("string", "").unwrap());
    assert_eq!(checkpoint.keys()[..3], ["aligned", "bfloat16", "bool"]);
    assert_eq!(checkpoint.describe("cube", "200 3 4 1,2:-:-").unwrap(), (DType::I16, [2, 3, 4][..].into()));

    let [aligned, misaligned] = ["aligned", "misaligned"].map(|key| checkpoint.read(key, "").unwrap());
    assert_eq!(aligned, Tensor::new(&[1 << 14], &Vec::from_iter(0..1 << 14)).unwrap());
    assert_eq!(aligned, misaligned);
    assert!(!aligned.is_writable(), "a large tensor is mapped");
}

/// Current TensorFlow no longer compresses an index, so this does it to the fixture's only data block.
#[test]
fn blocks_may_be_compressed() {
    let index = read("checkpoint/model.index");
    let data_size = decode_varint(&mut &index[index.len() - 48..]).unwrap() as usize - 5;
    let mut file = Vec::new();
    let mut add_block = |contents: &[u8]| {
        let mut block = snap::raw::Encoder::new().compress_vec(contents).unwrap();
        let mut handle = Vec::new();
        [file.len(), block.len()].into_iter().for_each(|number| encode_varint(number as u64, &mut handle));
        block.push(1);
        block.extend(crc32c::crc32c(&block).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes());
        file.extend(block);
        handle
    };
    let data = add_block(&index[..data_size]);
    let mut footer = add_block(&[&[0, 0, data.len() as u8], &data[..], &[0; 4]].concat()).repeat(2);
    footer.resize(40, 0);
    let folder = scratch_copy("checkpoint");
    fs::write(folder.path().join("model.index"), [&file, &footer, &index[index.len() - 8..]].concat())
        .unwrap();
    assert_matches_tensorflow(&Checkpoint::open(&folder.path().join("model")).unwrap());
}

#[test]
fn damage_is_never_read_as_other_values() {
    let folder = scratch_copy("checkpoint");
    let read_all = || -> Result<Vec<Tensor>> {
        let checkpoint = Checkpoint::open(&folder.path().join("model"))?;
        checkpoint.keys().iter().map(|key| checkpoint.read(key, "")).collect()
    };
    let right = read_all().unwrap();
    for name in ["model.index", "model.data-00000-of-00002", "model.data-00001-of-00002"] {
        let (path, whole) = (folder.path().join(name), read(&format!("checkpoint/{name}")));
        for bytes in damaged(&whole, 150) {
            fs::write(&path, bytes).unwrap();
            match read_all() {
                // An index has padding that nothing reads.
                Ok(values) => assert!(name == "model.index" && values == right),
                Err(error) => refused(Err::<(), _>(error), name),
            }
        }
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn what_is_missing_is_named() {
    let checkpoint = Checkpoint::open(&fixture("checkpoint/model")).unwrap();
    refused(checkpoint.read("absent", ""), "NotFound: tensor \"absent\"");
    for slice in ["2 3 0,3:-", "3 3 -:-", "2 3 -", "2 3 -1,1:-", "rows"] {
        refused(checkpoint.read("int8", slice), "does not fit the stored shape [2, 3]");
    }
    let folder = scratch_copy("checkpoint");
    fs::remove_file(folder.path().join("model.data-00001-of-00002")).unwrap();
    let checkpoint = Checkpoint::open(&folder.path().join("model")).unwrap();
    checkpoint.read("cube", "200 3 4 0,70:-:-").unwrap();
    refused(checkpoint.read("cube", ""), "model.data-00001-of-00002");
    refused(Checkpoint::open(&folder.path().join("old")), "old.index: the checkpoint's index is missing");
    fs::write(folder.path().join("old-00000-of-00001"), "").unwrap();
    refused(Checkpoint::open(&folder.path().join("old")), "V1 format");
}
