//! One cluster, and its forms for a device and for the host.

use hashbrown::HashSet;
use ir::{Attribute, Attributes, Module, Op, OpData, Origin, Type};
use ops::families::gpurt::MaybeTransferVariable;
use ops::{AttributeValue, Declaration, Target};
use tensor::{DType, PartialShape, Shape, Tensor};

use super::stages::pays;
use crate::edit::{Linker, append_constant, append_one, blocks_in_functions, function_ops, ops_in};
use crate::import::MAIN;
use crate::passes::{self, Assumed, Context, Replacements};
use crate::schedule::constant_behind;
use crate::{legalize, pipeline};

pub struct Cluster {
    module: Module,
    /// The value of each argument that is a constant.
    constants: Vec<Option<Tensor>>,
}

/// What a cluster is compiled for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Argument {
    Shape(Shape),
    Value(Tensor),
}

/// What a float32 product may round its operands to.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    None,
    Tf32,
    Bf16,
}

/// StableHLO that takes those arguments that were given as shapes.
pub struct Lowered {
    pub text: String,
    pub results: Vec<(DType, Shape)>,
}

impl Cluster {
    pub(super) fn of(from: &Module, call: Op, function: Op) -> Self {
        let mut module = Module::default();
        let main = Linker::new(from).link(function, &mut module, &mut HashSet::new());
        module[main].attributes = Attributes::from_iter([("sym_name", Attribute::string(MAIN))]);
        module.update_function_type(main);
        let constant = |&operand| {
            let transfer = Some(&from[from.defining_op(operand)?])
                .filter(|op| op.name == MaybeTransferVariable::NAME)?;
            Tensor::read(from[constant_behind(from, transfer.operands[0])?].attributes.get("value")?)
        };
        Self { module, constants: from[call].operands.iter().map(constant).collect() }
    }

    pub fn is_constant(&self, argument: usize) -> bool {
        self.constants[argument].is_some()
    }

    /// The module with constants in place of some arguments, and with the shapes of some others.
    fn bound(&self, arguments: impl Iterator<Item = Option<Argument>>) -> Module {
        let (mut module, mut replacements) = (self.module.clone(), Replacements::default());
        let main = function_ops(&module)[0];
        let (body, location) = (module[main].regions[0], module[main].location.clone());
        let (ops, own) = (std::mem::take(&mut module[body].ops), std::mem::take(&mut module[body].arguments));
        for (value, argument) in own.into_iter().zip(arguments) {
            match (argument, module[value].ty.dtype()) {
                (Some(Argument::Value(known)), _) => {
                    replacements.insert(&[value], &[append_constant(&mut module, body, known, &location)]);
                    continue;
                }
                (Some(Argument::Shape(shape)), Some(dtype)) => {
                    module[value].ty = Type::tensor(dtype, PartialShape::known(&shape))
                }
                _ => {}
            }
            module[value].origin = Origin::Argument(body, module[body].arguments.len());
            module[body].arguments.push(value);
        }
        module[body].ops.extend(ops);
        replacements.apply_within(&mut module, body);
        module.update_function_type(main);
        module
    }

    /// For our own kernels. It takes the arguments that are no constants.
    pub fn for_host(&self) -> Module {
        self.bound(self.constants.iter().map(|constant| constant.clone().map(Argument::Value)))
    }

    /// `None` if it must run on the host: these shapes are wrong, empty or beyond StableHLO, or too small where it `must_pay`.
    pub fn for_device(
        &self,
        arguments: &[Argument],
        must_pay: bool,
        rounding: Rounding,
        target: Target,
    ) -> Option<Lowered> {
        let (mut module, cx) = (
            self.bound(arguments.iter().cloned().map(Some)),
            Context::new(target, &|_, _| Ok(Assumed::Nothing)),
        );
        passes::run(&mut module, &[pipeline::LOWER, &["fold-constants", "dce"]].concat(), &cx).ok()?;
        let body = &module[module[function_ops(&module)[0]].regions[0]];
        let (&last, ops) = body.ops.split_last()?;
        let shapes = arguments
            .iter()
            .zip(&self.constants)
            .filter(|(argument, _)| matches!(argument, Argument::Shape(_)));
        let inputs = body
            .arguments
            .iter()
            .zip(shapes)
            .filter(|(_, (_, constant))| constant.is_none())
            .map(|pair| *pair.0);
        (!must_pay || pays(&module, ops, inputs.chain(module[last].operands.clone()))).then_some(())?;

        let (mut module, report) = legalize::lower(module, &cx, &|_| Ok(None)).ok()?;
        let fixed =
            |ty: &Type| Some((ty.dtype()?, ty.shape()?.to_shape().filter(|shape| !shape.contains(&0))?));
        let mut values = ops_in(&module, module.body()).into_iter().flat_map(|op| module[op].results.clone());
        (report.check().is_ok()
            && values.all(|value| module[value].ty.shape().is_some_and(|shape| shape.to_shape().is_some())))
        .then_some(())?;
        let ty = module[function_ops(&module)[0]].function_type()?.clone();
        ty.inputs.iter().try_for_each(|ty| fixed(ty).map(drop))?;
        round_products(&mut module, rounding);
        let results = ty.results.iter().map(fixed).collect::<Option<_>>()?;
        Some(Lowered { text: module.to_text(ir::Style { generic: true, locations: false }), results })
    }
}

/// Without a stated precision, a GPU multiplies in TF32.
fn round_products(module: &mut Module, rounding: Rounding) {
    for block in blocks_in_functions(module).into_iter().filter(|_| rounding != Rounding::None) {
        for op in std::mem::take(&mut module[block].ops) {
            let is_product = module[op].attributes.remove("precision_config").is_some();
            for index in (0..2).filter(|_| is_product && rounding == Rounding::Bf16) {
                let (operand, location) = (module[op].operands[index], module[op].location.clone());
                if let (Some(DType::F32), Some(shape)) =
                    (module[operand].ty.dtype(), module[operand].ty.shape().cloned())
                {
                    let convert =
                        OpData::new("stablehlo.convert", &[operand], Attributes::default(), location);
                    module[op].operands[index] =
                        append_one(module, block, convert, Type::tensor(DType::BF16, shape));
                }
            }
            module[block].ops.push(op);
        }
    }
}
