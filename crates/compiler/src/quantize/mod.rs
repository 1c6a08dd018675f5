//! The quantizer. It lifts each spot into a function of its own, in which TensorFlow's uniform ops do the work.

mod forms;
pub(crate) mod passes;
mod spots;

use hashbrown::HashMap;
use ir::{Location, Module, Op, Type, Value};
use ops::families::state::resource_name;
use ops::{Symbol, Target};
use tensor::{DType, Result, Tensor, ensure};

use self::forms::Codes;
pub use self::forms::Form;
use self::spots::Spot;
use crate::edit::{blocks_in_functions, node_name};
use crate::import::Stored;
use crate::passes::outline::Symbols;
use crate::passes::{Assumed, Context, Replacements};
use crate::writer::{Writer, attrs};

/// What the names of the functions start with.
pub(crate) const COMPOSITE: &str = "composite_";
const PROBES: &str = "quantizer";

/// A model at stage `tf`, and what can be quantized in it.
pub struct Quantizer {
    model: Stored,
    spots: Vec<Spot>,
}

/// What a probe gathers of each spot, as two numbers in a variable.
#[derive(Clone, Copy)]
pub enum Probe<'a> {
    /// How far its input goes below zero, and how far above.
    Ranges,
    /// The sums of the squares of its result's error in this form, and of its result.
    Errors(&'a [Form]),
}

impl Quantizer {
    pub fn new(model: &Stored, target: Target) -> Result<Self> {
        ensure!(
            model.assets.is_empty(),
            Unimplemented,
            "a model that reads its assets in each request cannot be quantized"
        );
        let mut module = model.module().clone();
        crate::passes::run(
            &mut module,
            &["inline", "symbol-dce"],
            &Context::new(target, &|_, _| Ok(Assumed::Nothing)),
        )?;
        let model = model.edited(module)?;
        Ok(Self { spots: spots::find(&model, target)?, model })
    }

    /// The node of each spot, and the count of its weights.
    pub fn spots(&self) -> impl Iterator<Item = (String, usize)> {
        self.spots.iter().map(|spot| (node_name(self.model.module(), spot.op), spot.weights.len()))
    }

    /// The relative error of each spot's weights.
    pub fn weight_errors(&self) -> Result<Vec<f32>> {
        self.spots.iter().map(|spot| Ok(Codes::of(spot)?.error)).collect()
    }

    pub fn quantized(&self, forms: &[Form], target: Target) -> Result<Stored> {
        let mut symbols = Symbols::of(self.model.module());
        let mut module =
            self.edited(|w, index| lifted(w, &self.spots[index], forms[index], &mut symbols).map(Some))?;
        crate::passes::run(&mut module, &["dce"], &Context::new(target, &|_, _| Ok(Assumed::Nothing)))?;
        self.model.edited(module)
    }

    /// The float model with probes, and the names of their variables.
    pub fn probed(&self, probe: Probe) -> Result<(Stored, Vec<String>)> {
        let mut symbols = Symbols::of(self.model.module());
        let module = self.edited(|w, index| {
            let (spot, attributes) = (
                &self.spots[index],
                attrs!(container = String::from(PROBES), shared_name = index.to_string()),
            );
            let (parts, reduction, update) = match probe {
                Probe::Ranges if !spot.has_float_input() => return Ok(None),
                Probe::Ranges => ([w.op("Neg", &[spot.input]), spot.input], "Max", "Maximum"),
                Probe::Errors(forms) => {
                    let (quantized, exact) =
                        (lifted(w, spot, forms[index], &mut symbols)?, w.module[spot.op].results[0]);
                    (
                        [w.op("SquaredDifference", &[quantized, exact]), w.op("Square", &[exact])],
                        "Sum",
                        "AddV2",
                    )
                }
            };
            let mut totals = Vec::new();
            for part in parts {
                totals.push(
                    w.with_integers("Reshape", part, &[-1])
                        .and_then(|all| w.with_integers(reduction, all, &[0]))?,
                );
            }
            let handle = w.typed("VarHandleOp", &[], attributes, DType::Resource);
            let operands =
                [w.typed("ReadVariableOp", &[handle], attrs!(), DType::F32), w.op("Pack", &totals)];
            let updated = w.op(update, &operands);
            w.results("AssignVariableOp", &[handle, updated], attrs!(), &[]);
            Ok(None)
        })?;
        let (mut model, zeros) = (self.model.edited(module)?, Tensor::zeros(DType::F32, &[2])?);
        let names = Vec::from_iter(
            (0..self.spots.len()).filter_map(|index| resource_name(PROBES, &index.to_string())),
        );
        model.variables.extend(names.iter().map(|name| (name.clone(), zeros.clone())));
        Ok((model, names))
    }

    /// `edit` writes ops after each spot, and may give a value that replaces its result.
    fn edited(&self, mut edit: impl FnMut(&mut Writer, usize) -> Result<Option<Value>>) -> Result<Module> {
        let (mut module, mut replacements) = (self.model.module().clone(), Replacements::default());
        let indices = HashMap::<Op, usize>::from_iter(
            self.spots.iter().enumerate().map(|(index, spot)| (spot.op, index)),
        );
        for block in blocks_in_functions(&module) {
            for op in std::mem::take(&mut module[block].ops) {
                module[block].ops.push(op);
                let Some(&index) = indices.get(&op) else { continue };
                let mut writer = Writer { location: module[op].location.clone(), module: &mut module, block };
                if let Some(value) = edit(&mut writer, index)? {
                    replacements.insert(&module[op].results, &[value]);
                }
            }
        }
        let body = module.body();
        replacements.apply_within(&mut module, body);
        Ok(module)
    }
}

/// Calls a new function that does the spot's work in this form.
fn lifted(w: &mut Writer, spot: &Spot, form: Form, symbols: &mut Symbols) -> Result<Value> {
    let codes = Codes::of(spot)?;
    let operands = [spot.input, w.constant(codes.codes), w.constant(codes.scales.clone())];
    let kind = w.module[spot.op].name.trim_start_matches("tf.").to_lowercase();
    let (name, types) = (
        symbols.fresh(&format!("{COMPOSITE}{kind}_fn")),
        operands.map(|operand| Type::unranked(w.dtype(operand))),
    );
    let block = w.module.add_block(types);
    let arguments = [0, 1, 2].map(|index| w.module[block].arguments[index]);
    let mut inner = Writer { module: w.module, block, location: w.location.clone() };
    let result = form.write(&mut inner, spot, arguments, &codes.scales)?;
    inner.finish(&name, &[result]);
    w.location = Location::Node { op: "PartitionedCall".into(), name: name.clone() };
    Ok(w.typed("PartitionedCall", &operands, attrs!(f = Symbol(name)), DType::F32))
}
