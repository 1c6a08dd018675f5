//! Bundles, as this build runs them, as a later one will, and without the compiler.

mod damage;

use std::fs;
use std::path::{Path, PathBuf};

use crc32c::crc32c;
use ferroflow::{Code, Model, Options, Tensor};
use formats::proto::ferroflow::Manifest;
use prost::Message;
use tempfile::TempDir;

use crate::{call, fixture, load, refused, text};

type Calls = Vec<(&'static str, Vec<Tensor>)>;

/// Models, and requests to them in order. `tests/fixtures/bundles` has a bundle of each, in each format.
fn models() -> [(&'static str, Calls); 3] {
    let floats = |shape: &[usize]| {
        let values = (0..shape.iter().product()).map(|index| (index % 7) as f32 / 4.0 - 0.5);
        Tensor::new(shape, &Vec::from_iter(values)).unwrap()
    };
    let shop = vec![
        ("increment", vec![]),
        ("deliver", vec![text("pear")]),
        ("move", vec![Tensor::scalar(1)]),
        ("append", vec![floats(&[2])]),
        ("price", vec![text("plum")]),
        // The signature declares a scalar.
        ("price", vec![Tensor::from_strings(&[2], ["apple", "pear"]).unwrap()]),
        ("past", vec![]),
        ("total", vec![]),
    ];
    let colours = [1, 5].map(|rows| ("serving_default", vec![floats(&[rows, 3])])).into();
    let legacy = ["derived", "table", "note", "bump"].map(|name| (name, vec![])).into();
    [("state/shop", shop), ("../../examples/colours", colours), ("state/legacy", legacy)]
}

fn compiled(model: &Model) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.ffb");
    model.compile(&model.interface().unwrap().0, &path).unwrap();
    fs::read(path).unwrap()
}

fn saved(folder: &TempDir, bundle: &[u8]) -> PathBuf {
    // A new name each time, since a file that is mapped must not be rewritten.
    let path = folder.path().join(format!("{}.ffb", folder.path().read_dir().unwrap().count()));
    fs::write(&path, bundle).unwrap();
    path
}

/// A bundle taken apart, by the description in docs/bundles.md.
#[derive(Clone)]
struct Parts {
    manifest: Manifest,
    data: Vec<u8>,
}

impl Parts {
    fn of(file: &[u8]) -> Self {
        let end = 32 + u64::from_le_bytes(file[16..24].try_into().unwrap()) as usize;
        Self {
            manifest: Manifest::decode(&file[32..end]).unwrap(),
            data: file[end.next_multiple_of(4096)..].into(),
        }
    }

    /// With checksums that match, whatever `edit` does to the serialized manifest.
    fn sealed(mut self, edit: impl FnOnce(&mut [u8])) -> Vec<u8> {
        self.manifest.checksums = self.data.chunks(256 << 10).map(crc32c).collect();
        let mut manifest = self.manifest.encode_to_vec();
        edit(&mut manifest);
        let sizes = [manifest.len(), self.data.len()].map(|size| (size as u64).to_le_bytes());
        let mut checked = [sizes.as_flattened(), &manifest].concat();
        checked.resize((16 + checked.len()).next_multiple_of(4096) - 16, 0);
        [b"\x89FFB\r\n\x1a\n\x01\0\0\0", &crc32c(&checked).to_le_bytes()[..], &checked, &self.data].concat()
    }
}

fn from_another_build(file: &[u8]) -> Vec<u8> {
    let mut parts = Parts::of(file);
    parts.manifest.build = "0.0.1+0".into();
    parts.sealed(|_| ())
}

/// Goes through the requests twice, so that state shows.
#[track_caller]
fn assert_answers_like(name: &str, calls: &Calls, answer: impl Fn(&str, &[Tensor]) -> Vec<Tensor>) {
    let original = load(name);
    for (signature, inputs) in calls.iter().cycle().take(2 * calls.len()) {
        let expected = original.signature(signature).unwrap().call(inputs).unwrap();
        assert_eq!(answer(signature, inputs), expected, "{signature} of {name}");
    }
}

#[track_caller]
fn assert_loads_like(name: &str, calls: &Calls, path: &Path) -> Model {
    let model = Model::load(path).unwrap();
    assert_answers_like(name, calls, |signature, inputs| {
        model.signature(signature).unwrap().call(inputs).unwrap()
    });
    model
}

#[test]
fn a_bundle_answers_like_its_model_in_any_build() {
    let folder = TempDir::new().unwrap();
    for (name, calls) in models() {
        let file = compiled(&load(name));
        for (file, is_own) in [(from_another_build(&file), false), (file, true)] {
            let model = assert_loads_like(name, &calls, &saved(&folder, &file));
            assert_eq!(model.verify_bundle().unwrap().unwrap().isa.is_some(), is_own);
        }
    }
}

#[test]
fn the_runtime_alone_runs_its_own_builds_bundles() {
    let folder = TempDir::new().unwrap();
    for (name, calls) in models() {
        let old = from_another_build(&compiled(&load(name)));
        refused(bundle::Model::from_bytes(old.clone(), None).map(drop), Code::FailedPrecondition, "renew it");
        let renewed = compiled(&Model::load(saved(&folder, &old)).unwrap());
        let first = bundle::Model::from_bytes(renewed, None).unwrap();
        let check = |model: &bundle::Model| {
            assert_answers_like(name, &calls, |name, inputs| {
                model.function(name).unwrap().call(inputs).unwrap()
            });
        };
        check(&first);
        check(&first.fresh().unwrap());
    }
}

#[test]
fn every_format_that_was_ever_written_opens() {
    for version in 1..=bundle::VERSION {
        for (name, calls) in models() {
            let file = format!("bundles/{version}/{}.ffb", name.rsplit('/').next().unwrap());
            let model = assert_loads_like(name, &calls, &fixture(&file));
            let original = load(name);
            assert!(model.signature_defs().all(|def| original.signature_defs().any(|own| own == def)));
            assert_eq!(model.tags(), ["serve"]);
        }
    }
}

#[test]
fn the_bytes_depend_on_neither_the_run_nor_the_threads() {
    for (name, _) in models() {
        let [one, many] = [1, 7].map(|threads| {
            let mut options = Options::default();
            options.threads = std::num::NonZeroUsize::new(threads);
            compiled(&Model::load_with(fixture(name), &options).unwrap())
        });
        assert!(one == many, "{name}");
        assert!(Parts::of(&one).sealed(|_| ()) == one, "{name}");
    }
}

#[test]
fn state_is_stored_as_it_is_now() {
    let (shop, folder) = (load("state/shop"), TempDir::new().unwrap());
    call(&shop, "increment", &[]).unwrap();
    call(&shop, "deliver", &[text("fig")]).unwrap();
    let copy = Model::load(saved(&folder, &compiled(&shop))).unwrap();
    assert_eq!(call(&copy, "increment", &[]).unwrap(), Tensor::scalar(2_i64));
    assert_eq!(call(&copy, "deliver", &[text("fig")]).unwrap(), Tensor::scalar(19_i64));
}

#[test]
fn a_signature_that_cannot_run_is_left_out_with_its_cause() {
    let (interface, left_out) = load("state/legacy").interface().unwrap();
    assert_eq!(
        Vec::from_iter(interface.signatures.iter().map(|(name, _)| name)),
        ["bump", "derived", "note", "table"]
    );
    assert!(matches!(&left_out[..], [cause] if cause.message().contains("PyFunc")), "{left_out:?}");
}
