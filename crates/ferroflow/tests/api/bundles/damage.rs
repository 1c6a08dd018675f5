//! Bundles that are cut, altered, newer, or forged with matching checksums.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};
use std::{env, fs};

use bundle::Bundle;
use fastrand::Rng;
use ferroflow::{Code, Model, Result, Tensor};
use kernels::{Isa, Threads};
use ops::Target;
use runtime::Resources;
use tempfile::TempDir;

use super::{Parts, compiled, models, saved};
use crate::{call, load, refused};

fn target(isa: Isa) -> Target {
    Target { isa, threads: Threads::ONE }
}

fn open(file: &[u8]) -> Result<()> {
    Bundle::from_bytes(file.to_vec(), target(Isa::selected()?)).map(drop)
}

#[test]
fn no_cut_and_no_changed_byte_goes_unnoticed() {
    let file = compiled(&load("state/legacy"));
    for place in 0..file.len() {
        refused(open(&file[..place]), Code::DataLoss, "truncated");
        let mut altered = file.clone();
        altered[place] ^= 1 << (place % 8);
        match place {
            8 => refused(open(&altered), Code::DataLoss, "corrupt"),
            9..12 => refused(open(&altered), Code::FailedPrecondition, "needs a newer Ferroflow"),
            _ => refused(open(&altered), Code::DataLoss, "bundle"),
        }
    }
    refused(open(&[&file[..], b"\n"].concat()), Code::DataLoss, "altered");
    refused(open(&[&file[..4], &file[5..]].concat()), Code::DataLoss, "text mode");
}

#[test]
fn a_corrupt_weight_of_a_large_bundle_fails_the_requests_that_use_it() {
    let folder = TempDir::new().unwrap();
    let signature = |name: &str, value: f32| {
        format!(
            r#"func.func @{name}(%x: tensor<i32>) -> tensor<f32> {{
              %step = "tf.Const"() {{value = dense<{value:?}> : tensor<1000000xf32>}} : () -> tensor<1000000xf32>
              %0 = "tf.Gather"(%step, %x) : (tensor<1000000xf32>, tensor<i32>) -> tensor<f32>
              return %0 : tensor<f32>
            }}"#
        )
    };
    let path = folder.path().join("model.mlir");
    fs::write(&path, signature("harmed", 1.5) + &signature("whole", 2.5)).unwrap();
    let mut file = compiled(&Model::load(path).unwrap());
    let start = file.windows(8).position(|pair| pair == [1.5_f32.to_le_bytes(); 2].as_flattened()).unwrap();
    file[start + 2_000_000] ^= 1;

    let model = Model::load(saved(&folder, &file)).unwrap();
    assert_eq!(call(&model, "whole", &[Tensor::scalar(0)]).unwrap(), Tensor::scalar(2.5_f32));
    refused(call(&model, "harmed", &[Tensor::scalar(0)]), Code::DataLoss, "checksum");
    refused(model.verify_bundle(), Code::DataLoss, "checksum");
}

fn mutate(rng: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..[1, 1, 2, 8][rng.usize(..4)] {
        let (place, other) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
        let length = rng.usize(1..12).min(bytes.len() - place.max(other));
        match rng.u8(..6) {
            0 => bytes[place] ^= 1 << rng.u8(..8),
            1 => bytes[place] = bytes[place].wrapping_add_signed(rng.i8(-3..=3)),
            2 => bytes[place] = rng.u8(..16),
            3 => bytes[place] = rng.u8(..),
            // A huge number, where one of variable length starts.
            4 => bytes[place..place + length].fill(0xff),
            _ => bytes.copy_within(other..other + length, place),
        }
    }
}

/// Reads, verifies and binds all that a bundle has, and tells whether all was accepted.
fn load_whole(file: Vec<u8>, isa: Isa) -> Result<()> {
    let (bundle, resources) =
        (std::sync::Arc::new(Bundle::from_bytes(file, target(isa))?), Resources::default());
    bundle.furnish(&resources, &mut formats::Files::default())?;
    (0..).map_while(|index| bundle.tensor(index).ok()).for_each(drop);
    let mut outcome = bundle.program().map(drop);
    for (name, signature) in &bundle.signatures {
        for plan in bundle.plans(name) {
            outcome = outcome.and(bundle.load(plan, signature.outputs.len(), &resources).map(drop));
        }
    }
    outcome
}

/// `FERROFLOW_FUZZ_SECONDS` makes it go on, and `FERROFLOW_FUZZ_BUNDLES` names a folder of more bundles to start from.
#[test]
fn forged_bundles_never_crash_the_loader_or_the_verifier() {
    let more =
        env::var_os("FERROFLOW_FUZZ_BUNDLES").into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let more = more.map(|entry| fs::read(entry.unwrap().path()).unwrap());
    let own = models().into_iter().map(|(name, _)| compiled(&load(name)));
    let originals = Vec::from_iter(own.chain(more).map(|file| Parts::of(&file)));
    let seconds = env::var("FERROFLOW_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (end, isas) = (Instant::now() + Duration::from_secs(seconds), Isa::available());
    let (mut accepted, mut refused, mut crashes) = (0, 0, Vec::new());
    for seed in (0..).take_while(|&seed| seed < 2000 || Instant::now() < end) {
        let mut rng = Rng::with_seed(seed);
        let mut parts = rng.choice(&originals).unwrap().clone();
        let (program, index) = (parts.manifest.program.unwrap(), parts.manifest.compiled.unwrap());
        // Bytecode lies before the stable program, and its index after that.
        let targets = [0..program.offset, 0..program.offset, index.offset..index.offset + index.size];
        let target = targets.get(rng.usize(..4)).map(|range| range.start as usize..range.end as usize);
        let file = match target {
            Some(range) => {
                mutate(&mut rng, &mut parts.data[range]);
                parts.sealed(|_| ())
            }
            None => parts.sealed(|manifest| mutate(&mut rng, manifest)),
        };
        match catch_unwind(AssertUnwindSafe(|| load_whole(file, *rng.choice(&isas).unwrap()))) {
            Ok(Ok(())) => accepted += 1,
            Ok(Err(_)) => refused += 1,
            Err(_) => crashes.push(seed),
        }
    }
    println!("{accepted} forgeries were accepted, and {refused} refused");
    assert!(crashes.is_empty(), "these seeds crash: {crashes:?}");
    assert!(accepted > 0 && refused > accepted / 2);
}
