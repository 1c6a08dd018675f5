//! The recorded cases through an export to StableHLO, and the modules that JAX wrote as bytecode.

use ferroflow_compiler::export::{self, Bindings};
use ferroflow_compiler::import::Cut;
use ferroflow_compiler::passes::{self, Assumed, Context};
use ferroflow_compiler::pipeline::{LOWER, NORMALIZE};
use ir::Module;
use libtest_mimic::{Failed, Trial};
use ops::Declaration;
use ops::families::xla::XlaCallModule;
use tensor::{Result, Tensor};

use super::{Case, TARGET, entry, imported, reimported, with_empty_state};
use crate::variants::Variant;

/// The module and the inputs that are left after an export in which integers are constants, or
/// `None` if it cannot be lowered.
pub fn exported(
    module: &Module,
    cut: &Cut,
    inputs: &[Tensor],
    has_open_batch: bool,
) -> Result<Option<(Module, Vec<Tensor>)>> {
    let (mut bindings, mut rest, mut fed) = (Bindings::default(), cut.clone(), Vec::new());
    rest.feeds.clear();
    for (at, (feed, x)) in cut.feeds.iter().zip(inputs).enumerate() {
        if at > 0 && x.dtype().is_integer() && x.len() <= 8 {
            bindings.constants.insert(feed.tensor.clone(), x.clone());
            continue;
        }
        let sizes =
            x.shape().iter().enumerate().map(|(axis, &size)| (axis > 0 || !has_open_batch).then_some(size));
        bindings.shapes.insert(feed.tensor.clone(), sizes.collect());
        rest.feeds.push(feed.clone());
        fed.push(x.clone());
    }
    let entries = vec![entry(module.clone(), cut)];
    let (lowered, report) = with_empty_state(|state| export::stablehlo(entries, state, &bindings, TARGET))?;
    report.check().ok().map(|()| Ok((reimported(&lowered, &rest)?, fed))).transpose()
}

pub fn trial(name: &str, case: &Case) -> Option<Trial> {
    let (case, name) = (case.clone(), format!("{name}::bytecode"));
    let check: fn(&Case) -> Result<(), Failed> = match &*case.name {
        "gelu.1" | "gelu.2" if name.contains("from_jax") => erfc_is_one_operation,
        "recurrence.2" | "scatter.1" | "pools.2" | "grouped.1" | "take.2" | "solve.2"
            if name.contains("from_jax") =>
        {
            damage_is_refused
        }
        _ => return None,
    };
    Some(Trial::test(name, move || check(&case)))
}

fn erfc_is_one_operation(case: &Case) -> Result<(), Failed> {
    let (module, _, inputs) = imported(case)?;
    Variant::usual()
        .inspect_and_run(module, &inputs, |module| assert!(module.to_string().contains("\"erfc\"")))?;
    Ok(())
}

fn damage_is_refused(case: &Case) -> Result<(), Failed> {
    let (module, mut calls) = (imported(case)?.0, Vec::new());
    module
        .walk(module.body(), &mut |op| calls.extend((module[op].name == XlaCallModule::NAME).then_some(op)));
    let (cx, mut random) = (Context::new(TARGET, &|_, _| Ok(Assumed::Nothing)), fastrand::Rng::with_seed(0));
    let outcome = |bytes: &[u8]| {
        let mut module = module.clone();
        module[calls[0]].attributes.set("module", ir::Attribute::string(bytes));
        passes::run(&mut module, &[NORMALIZE, LOWER].concat(), &cx).map_err(|error| error.to_string())
    };
    let bytes = &XlaCallModule::read(&module[calls[0]].attributes)?.module.0;
    assert_eq!(outcome(bytes), Ok(()));
    let release = bytes.windows(11).position(|text| text == b"StableHLO_v").unwrap() + 11;
    let mut newer = bytes.to_vec();
    newer[release] = b'7';
    assert!(outcome(&newer).unwrap_err().contains("StableHLO_v7."));
    for len in (release + 10..bytes.len()).step_by(7) {
        assert!(outcome(&bytes[..len]).unwrap_err().contains("StableHLO_v1."), "cut at {len}");
    }
    let refused = (0..1000).filter(|_| {
        let mut altered = bytes.to_vec();
        altered[random.usize(..bytes.len())] = random.u8(..);
        outcome(&altered).is_err()
    });
    assert!(refused.count() > 100);
    Ok(())
}
