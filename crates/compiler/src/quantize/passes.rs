//! Upstream's passes from quantized ops to integer arithmetic.

use hashbrown::HashSet;
use ir::{Attribute, Attributes, Module, Op, OpData, Type, Value};
use kernels::tile::Operation as To;
use ops::families::elementwise::Elementwise;
use ops::families::xla::quantized::quantized_element;
use ops::{AttributeValue, Declaration};
use tensor::{DType, Result, Tensor, bail};

use crate::edit::{append_one, blocks_in_functions, function_ops, ops_in, type_of};
use crate::passes::{self, Context, Replacements};
use crate::pipeline::{LOWER, NORMALIZE};
use crate::writer::attrs;

fn is_quantized(ty: &Type) -> bool {
    ty.dtype().is_some_and(|dtype| dtype != dtype.storage())
}

fn as_integers(ty: &Type) -> Type {
    match (ty.dtype().filter(|_| is_quantized(ty)), ty.shape()) {
        (Some(dtype), Some(shape)) => Type::tensor(dtype.storage(), shape.clone()),
        (Some(dtype), None) => Type::Scalar(dtype.storage()),
        (None, _) => ty.clone(),
    }
}

fn attribute_as_integers(attribute: &Attribute) -> Result<Attribute> {
    Ok(match attribute {
        Attribute::Type(ty) => Attribute::Type(as_integers(ty)),
        Attribute::Dense(codes) => formats::convert((**codes).clone(), codes.dtype().storage())?.write(),
        Attribute::Array(items) => {
            Attribute::Array(items.iter().map(attribute_as_integers).collect::<Result<_>>()?)
        }
        _ => attribute.clone(),
    })
}

fn attributes_as_integers(attributes: &Attributes) -> Result<Attributes> {
    attributes.iter().map(|(key, value)| Ok((key.clone(), attribute_as_integers(value)?))).collect()
}

/// Changes the types of the values that are not `kept`.
fn values_as_integers(module: &mut Module, kept: &HashSet<Value>) {
    for block in blocks_in_functions(module) {
        let results = module[block].ops.iter().flat_map(|&op| module[op].results.clone());
        let values = results.chain(module[block].arguments.clone());
        for value in Vec::from_iter(values.filter(|value| !kept.contains(value))) {
            module[value].ty = as_integers(&module[value].ty);
        }
    }
    function_ops(module).into_iter().for_each(|function| module.update_function_type(function));
}

/// `quant-convert-tf-quant-ops-to-mhlo`. Once ops are expanded, a `qint` type says nothing more than its integer type.
pub fn lower_to_integers(module: &mut Module, cx: &Context) -> Result<()> {
    passes::run(module, &[NORMALIZE, LOWER].concat(), cx)?;
    for op in ops_in(module, module.body()) {
        let attributes = &module[op].attributes;
        module[op].attributes = match Elementwise::read(attributes) {
            Ok(Elementwise { operation: To::Cast(to) }) => {
                Elementwise { operation: To::Cast(to.storage()) }.write()
            }
            _ => attributes_as_integers(attributes)?,
        };
    }
    values_as_integers(module, &HashSet::new());
    crate::legalize::run(module, cx)
}

/// `convert-tf-quant-types`. Only the ops that compute on `qint` types keep them, between casts.
pub fn convert_types(module: &mut Module, _: &Context) -> Result<()> {
    let (mut replacements, mut kept) = (Replacements::default(), HashSet::new());
    for block in blocks_in_functions(module) {
        for op in std::mem::take(&mut module[block].ops) {
            replacements.apply(&mut module[op]);
            let OpData { name, operands, results, attributes, location, .. } = module[op].clone();
            let mut cast = |module: &mut Module, x: Value, ty: Type| {
                let Some(dtype) = ty.dtype().filter(|_| is_quantized(&module[x].ty) || is_quantized(&ty))
                else {
                    return x;
                };
                let cast = append_one(
                    module,
                    block,
                    OpData::new("tf.Cast", &[x], attrs!(DstT = dtype), location.clone()),
                    ty,
                );
                *kept.get_or_insert(cast)
            };
            if !name.to_lowercase().contains("quantiz") {
                module[op].attributes = attributes_as_integers(&attributes)?;
                module[block].ops.push(op);
                continue;
            }
            for (index, &x) in operands.iter().enumerate() {
                // The result of another such op has been cast already.
                let source =
                    module.defining_op(x).map(|op| &module[op]).filter(|data| data.name == "tf.Cast");
                let ty = source
                    .map(|data| &module[data.operands[0]].ty)
                    .filter(|&ty| is_quantized(ty) && as_integers(ty) == module[x].ty);
                module[op].operands[index] = cast(module, x, ty.unwrap_or(&module[x].ty).clone());
            }
            module[block].ops.push(op);
            let plain = Vec::from_iter(results.iter().map(|&y| cast(module, y, as_integers(&module[y].ty))));
            results
                .iter()
                .zip(plain)
                .filter(|(y, plain)| *y != plain)
                .for_each(|(&y, plain)| replacements.insert(&[y], &[plain]));
            kept.extend(results);
        }
    }
    values_as_integers(module, &kept);
    Ok(())
}

/// `verify-quant-legalization`.
pub fn verify(module: &mut Module, _: &Context) -> Result<()> {
    for data in ops_in(module, module.body()).into_iter().map(|op| &module[op]) {
        let mut types = data.operands.iter().chain(&data.results).map(|&value| &module[value].ty);
        let is_uniform = data.name.starts_with("tf.Uniform") || data.name.contains("hlo.uniform_");
        if is_uniform || types.any(|ty| is_quantized(ty) || quantized_element(ty).is_some()) {
            bail!(
                "{}: '{}' op is illegal as it is a UQ op or contains uq/qint types",
                data.location,
                data.name
            );
        }
    }
    Ok(())
}

/// For `x + constant` or `x - constant` on integers: `x`, the constant's op and its value, and whether it adds.
fn offset(module: &Module, op: Op) -> Option<(Value, Op, Tensor, bool)> {
    let (data, &[x, other]) = (&module[op], &module[op].operands[..]) else { return None };
    let adds = match &*data.name {
        "chlo.broadcast_add" | "stablehlo.add" | "mhlo.add" | "tf.AddV2" => true,
        "chlo.broadcast_subtract" | "stablehlo.subtract" | "mhlo.subtract" | "tf.Sub" => false,
        Elementwise::NAME => {
            [To::Sub, To::Add]
                .iter()
                .position(|&own| Elementwise::read(&data.attributes).is_ok_and(|op| op.operation == own))?
                == 1
        }
        _ => return None,
    };
    let constant = module.defining_op(other).filter(|&constant| module[constant].operands.is_empty())?;
    let value = Tensor::read(module[constant].attributes.get("value")?)?;
    matches!(value.dtype(), DType::I32 | DType::I64).then_some((x, constant, value, adds))
}

/// `optimize-int-graph`: `(x ± a) ± b` becomes `x ± c`, so that a zero point and a bias cost one addition.
pub fn optimize(module: &mut Module, cx: &Context) -> Result<()> {
    for block in blocks_in_functions(module) {
        for op in std::mem::take(&mut module[block].ops) {
            let axes = |op: Op| module[op].attributes.get("broadcast_dimensions");
            if let Some((sum, constant, b, adds_b)) = offset(module, op)
                && let Some(inner) = module.defining_op(sum)
                && let Some((x, _, a, adds_a)) = offset(module, inner)
                && (a.rank() == 0 || a.shape() == b.shape() && axes(inner) == axes(op))
            {
                let operation =
                    Elementwise { operation: if adds_a == adds_b { To::Add } else { To::Sub } }.write();
                let both = ops::evaluate(&Elementwise::DEF, &operation, &[b, a], 1, cx.target)?.remove(0);
                let (mut data, ty) = (module[constant].clone(), type_of(&both));
                data.attributes.set("value", both.write());
                module[op].operands = [x, append_one(module, block, data, ty)][..].into();
            }
            module[block].ops.push(op);
        }
    }
    Ok(())
}
