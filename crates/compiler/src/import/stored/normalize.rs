//! Makes the ops of a module what importing their nodes would have made them.

use formats::proto::TensorProto;
use ir::{Attribute, Attributes, Location, Module, Name, Op, OpData, Type};
use ops::families::control::WhileRegion;
use ops::families::graph::{Const, Identity, PartitionedCall};
use ops::{AttributeValue, Declaration, OpDef, Symbol};
use tensor::{DType, PartialShape, Result, Tensor, error};

use super::cut::Nodes;
use crate::derived;
use crate::edit::{function_ops, ops_in};

/// Decodes the tensors that TensorFlow prints as a message, which are those of its own element types, and sparse ones.
pub fn constants(module: &mut Module) -> Result<()> {
    for op in ops_in(module, module.body()) {
        crate::tflite::sparse::decode(module, op).map_err(|error| error.at(&module[op].location))?;
        let data = &mut module[op];
        if let Some(Attribute::Opaque(text)) = data.attributes.get("value")
            && text.contains("tensor_proto")
        {
            let value = mangled_tensor(text).map_err(|error| error.at(&data.location))?;
            data.attributes.set("value", value.write());
        }
    }
    Ok(())
}

/// `#tf_type<tensor_proto : "0x...">`, whose hex digits spell a prefix and the text form of the message.
fn mangled_tensor(text: &str) -> Result<Tensor> {
    let digits = text.split('"').nth(1).and_then(|quoted| quoted.strip_prefix("0x"));
    let bytes = digits.and_then(|digits| base16ct::mixed::decode_vec(digits).ok()).unwrap_or_default();
    let message = bytes.strip_prefix(crate::conventions::MANGLED_TENSOR.as_bytes());
    TensorProto::from_text(message.ok_or_else(|| error!(InvalidArgument, "its value is no tensor"))?)?
        .to_tensor()
}

pub fn rename_symbol(module: &mut Module, old: &str, new: &Name) {
    fn renamed(attribute: &Attribute, old: &str, new: &Name) -> Attribute {
        match attribute {
            Attribute::Array(items) => {
                Attribute::Array(items.iter().map(|item| renamed(item, old, new)).collect())
            }
            _ if attribute.as_symbol().is_some_and(|name| name == old) => Attribute::Symbol(new.clone()),
            _ => attribute.clone(),
        }
    }
    for op in ops_in(module, module.body()) {
        let (data, mut refers) = (&mut module[op], false);
        data.attributes.visit_symbols(&mut |name| refers |= name == old);
        if refers {
            data.attributes =
                data.attributes.iter().map(|(key, value)| (key.clone(), renamed(value, old, new))).collect();
        }
        if data.symbol_name() == Some(old) {
            data.attributes.set("sym_name", Attribute::string(new.as_str()));
        }
    }
}

/// `nodes` are those of the module's plain graph, if it has one.
pub fn module(module: &mut Module, nodes: Option<&Nodes>) -> Result<()> {
    nodes.inspect(|nodes| nodes.name_locations(module));
    prefer_cpu(module);
    for function in function_ops(module) {
        let body = module[function].regions[0];
        let ops = ops_in(module, body);
        // Shapes were inferred from those that the inputs declare, which a request need not have.
        let blocks = ops.iter().flat_map(|&op| module[op].regions.clone()).chain([body]);
        let arguments = blocks.flat_map(|block| module[block].arguments.clone());
        for value in Vec::from_iter(arguments.chain(ops.iter().flat_map(|&op| module[op].results.clone()))) {
            module[value].ty = unranked(&module[value].ty);
        }
        for op in ops {
            normalize(module, op).map_err(|error| error.at(&module[op].location))?;
        }
        let kept = ["sym_name", "sym_visibility"]
            .map(|key| Some((key, module[function].attributes.get(key)?.clone())));
        module[function].attributes = kept.into_iter().flatten().collect();
        module.update_function_type(function);
    }
    Ok(())
}

/// Each function that has a twin for the CPU, and that twin.
fn cpu_twins(module: &Module) -> Vec<(Op, Op)> {
    let describe = |function: Op| {
        let data = &module[function];
        let text = |name| data.attributes.get(name)?.as_str();
        let role = ["tf.forward_function_name", "tf.backward_function_name"].map(|name| text(name).is_some());
        Some(((text("tf.api_implements")?, role), text("tf.api_preferred_device")? == "CPU", function))
    };
    let (on_cpu, elsewhere): (Vec<_>, Vec<_>) =
        function_ops(module).into_iter().filter_map(describe).partition(|found| found.1);
    let on_cpu =
        hashbrown::HashMap::<_, _>::from_iter(on_cpu.into_iter().map(|(api, _, function)| (api, function)));
    let twins = elsewhere.into_iter().filter_map(|(api, _, function)| Some((function, *on_cpu.get(&api)?)));
    twins.collect()
}

fn prefer_cpu(module: &mut Module) {
    for (function, twin) in cpu_twins(module) {
        let (Some(ty), Some(name)) = (module[function].function_type().cloned(), module[twin].symbol_name())
        else {
            continue;
        };
        let (call, location) =
            (PartitionedCall { f: Symbol(name.into()) }.write(), module[function].location.clone());
        let body = module.add_block(ty.inputs);
        let call = module.append(
            body,
            OpData::new(PartitionedCall::NAME, &module[body].arguments, call, location.clone()),
            ty.results,
        );
        module.append(
            body,
            OpData::new(Module::RETURN, &module[call].results, Attributes::default(), location),
            [],
        );
        module[function].regions[0] = body;
    }
}

fn unranked(ty: &Type) -> Type {
    match ty {
        Type::Tensor(tensor) => Type::Tensor((unranked(&tensor.0), PartialShape::UNRANKED).into()),
        Type::Reference(dtype) => Type::Scalar(*dtype),
        Type::Handle(dtype, held) => Type::Handle(*dtype, held.iter().map(unranked).collect()),
        _ => ty.clone(),
    }
}

fn normalize(module: &mut Module, op: Op) -> Result<()> {
    let dtypes = |values: &[_]| Vec::from_iter(module.types(values).iter().map(Type::dtype));
    let (operands, results) = (dtypes(&module[op].operands), dtypes(&module[op].results));
    let data = &mut module[op];
    match data.name.as_str() {
        "arith.constant" => data.name = Const::NAME.into(),
        // A cast to the same element type only changes what is known of a shape, or of what a handle holds.
        "tf.Cast" | "tensor.cast" if operands == results => {
            (data.name, data.attributes) = (Identity::NAME.into(), Attributes::default());
        }
        "tf.StringFormat" => {
            let [own, upstream] = crate::conventions::TEMPLATE;
            let template = data.attributes.remove(upstream).filter(|_| data.attributes.get(own).is_none());
            template.into_iter().for_each(|template| data.attributes.set(own, template));
        }
        // A condition may hand the loop's values on to the body, which takes them anyway.
        WhileRegion::NAME => {
            if let Some(&condition) = data.regions.first()
                && let Some(&last) = module[condition].ops.last()
                && module[last].operands.get(1..) == Some(&module[condition].arguments)
            {
                module[last].operands.truncate(1);
            }
        }
        _ => {}
    }
    let Some(def) = ops::find(&module[op].name) else { return Ok(()) };
    let data = &mut module[op];
    let is_annotation = |name: &str| name.starts_with('_') || name.contains('.') || name == "device";
    let significant = data.attributes.iter().filter(|(name, _)| !is_annotation(name));
    data.attributes = significant.map(|(name, value)| (name.clone(), listed(def, name, value))).collect();
    name_resource(module, op, def);
    if module[op].regions.is_empty() && module[op].name != "tf.Yield" {
        derived::recover(module, op, def)?;
        def.result_types(
            &module[op].attributes,
            &Vec::from_iter(operands.into_iter().map(|dtype| dtype.unwrap_or(DType::Variant))),
        )?;
    }
    Ok(())
}

/// TensorFlow prints some empty lists as a bare name.
fn listed(def: &OpDef, name: &str, value: &Attribute) -> Attribute {
    let is_list = *value == Attribute::Unit && !def.hints.contains(&name);
    if is_list { Attribute::Array([].into()) } else { value.clone() }
}

/// A variable or a table without a shared name is its node's own.
fn name_resource(module: &mut Module, op: Op, def: &OpDef) {
    let data = &mut module[op];
    let names_one = def.attributes.iter().any(|attribute| attribute.name == "shared_name");
    if names_one && data.attributes.get("shared_name").and_then(Attribute::as_str).is_none_or(str::is_empty) {
        let name = match &data.location {
            Location::Node { name, .. } => name.to_string(),
            other => other.to_string(),
        };
        data.attributes.set("shared_name", Attribute::string(name));
    }
}
