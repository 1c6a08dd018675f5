//! `mlrt-to-tf`: the inverse of `tf-to-mlrt`. Streams, futures and maps stay, in their forms for typed tensors.

use formats::proto::TensorProto;
use ir::{Attribute, Attributes, Location, Module, Op, OpData, Type, Value, mlrt, tf_mlrt};
use ops::families::control::{Case, If, ToBool, While};
use ops::families::graph::{Const, Identity};
use ops::families::state::variables::{AssignVariableOp, ReadVariableOp, VarHandleOp};
use ops::{AttributeValue, Declaration};
use tensor::{DType, Result, bail, error};

use super::{CREATE_KERNELS, Writer, infer, node_def};
use crate::derived::{RESULT_SEGMENTS, segments};
use crate::edit::{function_ops, symbols};
use crate::passes::outline::Symbols;
use crate::passes::{Context, Replacements};

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    raise(module)
}

/// `module` has been verified.
pub fn raise(module: &mut Module) -> Result<()> {
    let (mut taken, top) = (Symbols::of(module), module.body());
    let creator = symbols(module).get(CREATE_KERNELS).copied();
    module[top].ops.retain(|&op| Some(op) != creator);
    for function in function_ops(module) {
        let (body, mut replacements) = (module[function].regions[0], Replacements::default());
        for op in std::mem::take(&mut module[body].ops) {
            replacements.apply(&mut module[op]);
            let mut w = Writer { location: module[op].location.clone(), module, block: body };
            match raise_op(&mut w, op, &mut taken).map_err(|error| error.at(&w.location))? {
                Some(values) => {
                    replacements.insert(&module[op].results, &values);
                    module.erase(op);
                }
                None => module[body].ops.push(op),
            }
        }
        replacements.apply_within(module, body);
    }
    infer::give_types(module)
}

/// The values that replace the results of `op`, unless it stays.
fn raise_op(w: &mut Writer, op: Op, taken: &mut Symbols) -> Result<Option<Vec<Value>>> {
    let OpData { name, operands, results, attributes, .. } = w.module[op].clone();
    let results = w.module.types(&results);
    let attribute = |key| attributes.get(key).cloned().unwrap_or(Attribute::Unit);
    let stateful = ("is_stateless", Attribute::Bool(false));
    let each = |w: &mut Writer, name, result: Option<Type>| {
        operands.iter().flat_map(|&operand| w.op(name, &[operand], [], result.clone())).collect()
    };
    Ok(Some(match name.as_str() {
        tf_mlrt::CREATE_OP | tf_mlrt::CANCEL => Vec::new(),
        tf_mlrt::CONST_OP => {
            let value = TensorProto::parse(bytes(&attributes, "tensor_proto")?)?;
            let ty = Type::unranked(value.dtype());
            w.op(Const::NAME, &[], [("value", value.write())], [ty])
        }
        tf_mlrt::EXECUTE_OP => execute(w, &operands, &attributes, results.len())?,
        tf_mlrt::ASYNC_EXECUTE_OP | tf_mlrt::BATCH_FUNCTION => {
            let values = match attribute("f").as_symbol() {
                Some(callee) => w.call(callee, &operands, vec![tf_mlrt::TENSOR; results.len()]),
                None => execute(w, &operands, &attributes, results.len())?,
            };
            values.into_iter().map(|value| ready_future(w, value)).collect()
        }
        tf_mlrt::AWAIT | tf_mlrt::AWAIT_ALL => each(w, tf_mlrt::TF_AWAIT, Some(tf_mlrt::TENSOR)),
        mlrt::AWAIT_ALL_CONTROL => each(w, mlrt::AWAIT_CONTROL, None),
        mlrt::AWAIT_ALL_HANDLE => each(w, mlrt::AWAIT_HANDLE, None),
        tf_mlrt::PROMISE => w.op(tf_mlrt::TF_PROMISE, &operands, [], []),
        tf_mlrt::PROMISE_FUTURE => {
            let value = w.op(tf_mlrt::TF_AWAIT, &operands[1..], [], [tf_mlrt::TENSOR]);
            w.op(tf_mlrt::TF_PROMISE, &[operands[0], value[0]], [], [])
        }
        tf_mlrt::PROMISE_RETURN => {
            w.op(tf_mlrt::TF_PROMISE, &operands, [], []);
            w.op(Module::RETURN, &[], [], [])
        }
        tf_mlrt::MAP_FN => {
            w.module[op].name = tf_mlrt::TF_MAP_FN.into();
            return Ok(None);
        }
        tf_mlrt::PREDICATE => w.op(ToBool::NAME, &operands, [], results),
        tf_mlrt::BOOL_TO_TENSOR => w.op(Identity::NAME, &operands, [("T", DType::Bool.write())], results),
        tf_mlrt::TENSOR_TO_INT32 => w.op(Identity::NAME, &operands, [("T", DType::I32.write())], results),
        mlrt::COND => {
            let branches =
                [("then_branch", attribute("a_true_fn")), ("else_branch", attribute("b_false_fn")), stateful];
            w.op(If::NAME, &operands, branches, results)
        }
        mlrt::CASE => w.op(Case::NAME, &operands, [("branches", attribute("branches")), stateful], results),
        // Whether there is another trip becomes the last of the carried values.
        mlrt::WHILE => {
            let Attribute::Symbol(trip) = attribute("body_fn") else { bail!("it has no body") };
            let [condition, body] = ["cond", "body"].map(|part| taken.fresh(&format!("{trip}/{part}")));
            let count = operands.len() - 1;
            w.function(&condition, results.clone(), |_, carried| carried[count..].into());
            w.function(&body, results.clone(), |w, carried| {
                w.call(&trip, &carried[..count], results.clone())
            });
            let functions =
                [("cond", Attribute::Symbol(condition)), ("body", Attribute::Symbol(body)), stateful];
            w.op(While::NAME, &[&operands[1..], &operands[..1]].concat(), functions, results)
        }
        tf_mlrt::SET_RESOURCE => {
            let handle = resource(w, &attribute("index"));
            w.op(AssignVariableOp::NAME, &[handle, operands[0]], [], [])
        }
        tf_mlrt::GET_RESOURCE => {
            let read = |index| {
                let handle = resource(w, index);
                w.op(ReadVariableOp::NAME, &[handle], [], [tf_mlrt::TENSOR])
            };
            attribute("indices").as_array().unwrap_or_default().iter().flat_map(read).collect()
        }
        _ => return Ok(None),
    }))
}

fn bytes<'a>(attributes: &'a Attributes, name: &str) -> Result<&'a [u8]> {
    match attributes.get(name) {
        Some(Attribute::String(bytes)) => Ok(bytes),
        _ => Err(error!(InvalidArgument, "attribute {name} is missing")),
    }
}

fn execute(
    w: &mut Writer,
    operands: &[Value],
    attributes: &Attributes,
    results: usize,
) -> Result<Vec<Value>> {
    let (name, attributes, node) = node_def::read(bytes(attributes, "node_def")?)?;
    let location =
        if let Location::Text { .. } | Location::Unknown = w.location { node } else { w.location.clone() };
    let op = w.module.append(
        w.block,
        OpData::new(name, operands, attributes, location),
        vec![tf_mlrt::TENSOR; results],
    );
    Ok(w.module[op].results.to_vec())
}

fn ready_future(w: &mut Writer, value: Value) -> Value {
    let sizes = [("num_futures", Attribute::Int(1, DType::I32)), (RESULT_SEGMENTS, segments(&[1, 1]))];
    let ends = w.op(tf_mlrt::ALLOCATE_FUTURES, &[], sizes, [mlrt::PROMISE, mlrt::FUTURE]);
    w.op(tf_mlrt::TF_PROMISE, &[ends[0], value], [], []);
    ends[1]
}

/// A value that is computed at load is a variable that only the loading writes.
fn resource(w: &mut Writer, index: &Attribute) -> Value {
    let index = index.as_int().unwrap_or_default().to_string();
    let name =
        [("container", Attribute::string(infer::RESOURCES)), ("shared_name", Attribute::string(index))];
    w.op(VarHandleOp::NAME, &[], name, [Type::unranked(DType::Resource)])[0]
}
