//! Compiles a model ahead of time, into a bundle.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::Path;

use bundle::{Use, Writer};
use compiler::export::{self, Apart, Stage};
use compiler::import::{Cut, Feed, FrontEnd, Stored};
use compiler::passes::{self, Access, Assumed, Context};
use compiler::{Weights, pipeline};
use formats::TensorInfo;
use kernels::Threads;
use ops::families::state::variables::VarIsInitializedOp;
use ops::{Declaration, Target};
use tensor::{DType, Error, PartialShape, Result, Tensor, bail, ensure, error};

use crate::{Function, Model};

/// Plans are scheduled for so many threads on any machine, so that its cores do not change the file.
const PLANNED_THREADS: Option<NonZeroUsize> = NonZeroUsize::new(4);

/// What a bundle offers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Interface {
    /// Functions of the model, by the names that they get.
    pub signatures: Vec<(String, Function)>,
    pub variables: Vec<Variable>,
}

/// A variable that the caller of a bundle may set and read, and which is therefore never frozen.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Variable {
    /// For generated code.
    pub name: String,
    /// For the runtime.
    pub resource: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub is_read_only: bool,
}

impl Model {
    /// Those signatures that can be imported, and why each other cannot, unless that is all of them or the default.
    /// Of a model without signatures it is the way from its placeholders to the tensors that nothing uses.
    pub fn interface(&self) -> Result<(Interface, Vec<Error>)> {
        let (mut interface, mut left_out) = (Interface::default(), Vec::new());
        for (name, function) in self.all_signatures()? {
            match function
                .entry(name, &self.source)
                .map_err(|error| error.at(format_args!("signature {name:?}")))
            {
                Ok(_) => interface.signatures.push((name.into(), function)),
                Err(error) if name == Self::DEFAULT_SIGNATURE || error.code() == tensor::Code::DataLoss => {
                    return Err(error);
                }
                Err(error) => left_out.push(error),
            }
        }
        if interface.signatures.is_empty() { Err(left_out.remove(0)) } else { Ok((interface, left_out)) }
    }

    /// Writes a bundle, which stands alone and can be loaded in the model's place. It holds variables and tables as
    /// they are now.
    pub fn compile(&self, interface: &Interface, path: impl AsRef<Path>) -> Result<()> {
        let stage = self.source.stage()?;
        ensure!(
            stage < Stage::Mlrt,
            FailedPrecondition,
            "a model at stage {stage} has no stable form: compile the one that it came from"
        );
        for (name, function) in &interface.signatures {
            let foreign = self.source.foreign_ops(&function.declared_cut()?)?.concat();
            let ops = crate::quoted(foreign.iter().map(|op| &*op.op));
            ensure!(
                foreign.is_empty(),
                FailedPrecondition,
                "a bundle stands alone, but signature {name:?} needs foreign kernels for {ops}"
            );
        }
        let target = Target { threads: Threads::new(PLANNED_THREADS), ..self.target() };
        let mut writer = Writer::new(target.isa, self.tags());
        let signatures =
            Vec::from_iter(interface.signatures.iter().map(|(name, function)| (&**name, function.clone())));
        let apart = self.with_entries(&signatures, |entries, state| {
            for entry in &entries {
                let is_own = self.signature(&entry.name).is_ok_and(|own| {
                    signatures.iter().any(|(name, given)| *name == entry.name && given.is(&own))
                });
                let def = self.signature_defs().find(|(name, _)| is_own && *name == entry.name);
                writer.add_signature(&entry.name, &entry.inputs, &entry.outputs, def.map(|(_, def)| def));
            }
            export::apart(entries, state, stage, target, &mut |tensor| writer.add_tensor(tensor))
        });
        let mut apart = apart?;
        for Variable { resource, dtype, shape, .. } in &interface.variables {
            let value = self
                .source
                .state
                .resources
                .variable(resource)
                .peek()?
                .map_or_else(|| Tensor::zeros(*dtype, shape), Ok)?;
            ensure!(
                (value.dtype(), value.shape()) == (*dtype, shape),
                "variable {resource:?} is declared {dtype} {shape:?}, but holds {value:?}"
            );
            apart.variables.insert(resource.clone(), value);
        }
        apart.variables.iter().for_each(|(name, value)| writer.add_variable(name, value.clone()));
        apart.assets.iter().for_each(|(path, contents)| writer.add_asset(path, contents));
        let live = interface
            .variables
            .iter()
            .map(|variable| variable.resource.clone())
            .chain(self.source.live_variables());
        Threads::alone(|| add_plans(&mut writer, &apart, interface, live.collect(), target))?;
        writer.set_program(apart.text);
        writer.finish(path.as_ref())
    }
}

/// A plan that is to be stored.
struct Planned<'a> {
    /// `None` for the initializer.
    signature: Option<&'a str>,
    cut: Cut,
    /// Whether it serves only inputs that break the signature's shapes.
    is_fallback: bool,
}

impl Planned<'_> {
    fn blame(&self, error: Error) -> Error {
        self.signature.into_iter().fold(error, |error, name| error.at(format_args!("signature {name:?}")))
    }
}

/// For each signature, one for the shapes that it declares, and one for any.
fn planned(stored: &Stored) -> Vec<Planned<'_>> {
    let mut all = Vec::new();
    for (name, (function, signature)) in &stored.signatures {
        let cut = |shape: &dyn Fn(&TensorInfo) -> PartialShape| {
            let feed = |input: &TensorInfo| {
                Some(Feed { tensor: input.tensor.clone(), dtype: input.dtype?, shape: shape(input) })
            };
            let fetches = signature.outputs.iter().map(|output| output.tensor.clone()).collect();
            Cut {
                feeds: signature.inputs.iter().filter_map(feed).collect(),
                fetches,
                targets: vec![function.clone()],
            }
        };
        let (declared, general) = (cut(&|input| input.shape.clone()), cut(&|_| PartialShape::UNRANKED));
        let fallback = (general != declared).then_some(Planned {
            signature: Some(name),
            cut: general,
            is_fallback: true,
        });
        all.push(Planned { signature: Some(name), cut: declared, is_fallback: false });
        all.extend(fallback);
    }
    all
}

/// The most that any of the plans does to each variable, and whether any asks if one has a value.
fn accesses(
    front_end: FrontEnd,
    plans: &[Planned],
    target: Target,
) -> Result<(BTreeMap<String, Access>, bool)> {
    let (found, mut asks) = (RefCell::new(BTreeMap::new()), false);
    let note = |name: &str, access: Access| {
        let mut found = found.borrow_mut();
        let most = found.entry(name.to_owned()).or_insert(access);
        *most = access.max(*most);
        Ok(Assumed::Nothing)
    };
    let passes = [pipeline::NORMALIZE, pipeline::LOWER].concat();
    for plan in plans.iter().filter(|plan| plan.cut.feeds.iter().all(|feed| feed.shape.dims().is_none())) {
        let mut module = front_end.import(&plan.cut)?;
        passes::run(&mut module, &passes, &Context::new(target, &note)).map_err(|error| plan.blame(error))?;
        module.walk(module.body(), &mut |op| asks |= module[op].name == VarIsInitializedOp::NAME);
    }
    Ok((found.into_inner(), asks))
}

/// Compiles from the text that is stored, as a later release will. `live` are the variables that must not be frozen.
fn add_plans(
    writer: &mut Writer,
    apart: &Apart,
    interface: &Interface,
    mut live: BTreeSet<String>,
    target: Target,
) -> Result<()> {
    let tensor =
        |index| writer.tensor(index).cloned().ok_or_else(|| error!(Internal, "there is no tensor {index}"));
    let stored = export::together(&apart.text, &tensor)?;
    let (front_end, mut plans) = (FrontEnd::Module(&stored), planned(&stored));

    // There will be no compiler to make a plan anew, so none may freeze what any other writes.
    let (accesses, may_lack_values) = accesses(front_end, &plans, target)?;
    for (name, access) in accesses {
        if access == Access::Read {
            ensure!(
                may_lack_values || apart.variables.contains_key(&name),
                FailedPrecondition,
                "variable {name:?} is read, but has no value: give it one with --checkpoint, or name it in a config"
            );
        } else if let Some(variable) =
            interface.variables.iter().find(|variable| variable.is_read_only && variable.resource == name)
        {
            bail!("variable {:?} is readonly, but the graph writes it", variable.name);
        } else {
            live.insert(name);
        }
    }

    let weights = Weights::default();
    plans.extend(stored.initializers.iter().map(|cut| Planned {
        signature: None,
        cut: cut.clone(),
        is_fallback: false,
    }));
    for plan @ Planned { signature, cut, is_fallback } in &plans {
        let takes_handles = cut.feeds.iter().any(|feed| feed.dtype.holds_objects());
        let uses = Cell::new(if takes_handles { Use::Writes } else { Use::Nothing });
        let assume = |name: &str, access| {
            let frozen = apart.variables.get(name).filter(|_| access == Access::Read && !live.contains(name));
            if frozen.is_none() {
                uses.set(uses.get().max(if access == Access::Write { Use::Writes } else { Use::Reads }));
            }
            Ok(frozen.cloned().map_or(Assumed::Nothing, Assumed::Value))
        };
        let context = Context { saves_space: *is_fallback, ..Context::new(target, &assume) };
        let program = pipeline::program(front_end.import(cut)?, &context, &weights)
            .map_err(|error| plan.blame(error))?;
        let guard = cut.feeds.iter().map(|feed| feed.shape.clone()).collect();
        writer.add_plan(*signature, guard, uses.get(), program)?;
    }
    live.iter().for_each(|name| writer.add_live_variable(name));
    Ok(())
}
