//! The dialect that keeps a GraphDef's dataflow: control edges, dead values and loop frames.
//!
//! Control operands follow the data operands, and an op's last result is its own control.

use std::iter::repeat_n;

use hashbrown::HashSet;
use tensor::{DType, PartialShape, Result, bail, ensure};

use super::{OpForm, Printed, ensure_terminator, last_op};
use crate::parse::{Operand, Parser};
use crate::print::Printer;
use crate::verify::Verifier;
use crate::{Attribute, Attributes, FunctionType, Location, Module, OpData, Type, Value};

pub const GRAPH: &str = "tf_executor.graph";
pub const FETCH: &str = "tf_executor.fetch";
pub const ISLAND: &str = "tf_executor.island";
pub const YIELD: &str = "tf_executor.yield";
pub const SWITCH: &str = "tf_executor.Switch";
pub const SWITCH_N: &str = "tf_executor._SwitchN";
pub const MERGE: &str = "tf_executor.Merge";
pub const ENTER: &str = "tf_executor.Enter";
pub const EXIT: &str = "tf_executor.Exit";
pub const LOOP_COND: &str = "tf_executor.LoopCond";
pub const SOURCE: &str = "tf_executor.NextIteration.Source";
pub const SINK: &str = "tf_executor.NextIteration.Sink";
pub const CONTROL_TRIGGER: &str = "tf_executor.ControlTrigger";

/// The signatures only name the results. The rules for their types are below.
const MANY: &str = "any... -> outputs: any..., control: any";
const ONE: &str = "any... -> output: any, control: any";

pub(super) const OPS: &[OpForm] = &[
    OpForm::custom(GRAPH, parse_graph, print_graph, verify_graph).regions(1..=1),
    OpForm::custom(FETCH, parse_terminator, print_terminator, verify_fetch).terminator(),
    OpForm::custom(ISLAND, parse_island, print_island, verify_island).signature(MANY).regions(1..=1),
    OpForm::custom(YIELD, parse_terminator, print_terminator, verify_yield).terminator(),
    OpForm::custom(SWITCH, parse_node, print_node, verify_switch)
        .signature("any... -> falseOutput: any, trueOutput: any, control: any"),
    OpForm::custom(SWITCH_N, parse_switch_n, print_switch_n, verify_switch_n).signature(MANY),
    OpForm::custom(MERGE, parse_node, print_node, verify_merge)
        .signature("any... -> output: any, value_index: any, control: any"),
    OpForm::custom(ENTER, parse_enter, print_enter, verify_enter).signature(ONE),
    OpForm::custom(EXIT, parse_node, print_node, verify_forwarding).signature(ONE),
    OpForm::custom(LOOP_COND, parse_node, print_node, verify_loop_cond).signature(ONE),
    OpForm::custom(SOURCE, parse_node, print_node, verify_source)
        .signature("any... -> output: any, token: any, control: any"),
    OpForm::custom(SINK, parse_sink, print_sink, verify_sink),
    OpForm::custom(CONTROL_TRIGGER, parse_trigger, print_trigger, verify_trigger),
];

const DEFAULT_PARALLEL_ITERATIONS: i64 = 10;

/// The values before the first control.
fn data<'v>(module: &Module, values: &'v [Value]) -> &'v [Value] {
    &values[..values.iter().take_while(|&&value| module[value].ty != Type::CONTROL).count()]
}

/// Parses a region whose terminator may be left out, and returns the terminator's operands.
fn parse_body(p: &mut Parser, op: &mut OpData, terminator: &str) -> Result<Vec<Value>> {
    op.regions.push(p.region(Vec::new())?);
    p.op_attributes(op)?;
    Ok(ensure_terminator(&mut p.module, op, terminator))
}

/// `{ ... } {attributes}`. The results are the data that it fetches.
fn parse_graph(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let fetched = parse_body(p, op, FETCH)?;
    Ok(p.module.types(data(&p.module, &fetched)))
}

fn print_graph<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let module = p.module;
    let fetch = last_op(module, op.regions[0]).filter(|last| last.name == FETCH)?;
    let fits =
        op.operands.is_empty() && module.types(data(module, &fetch.operands)) == module.types(&op.results);
    fits.then(|| p.put(" ").region(op, op.regions[0]).attributes(op, &[]))
}

fn verify_body(v: &Verifier, op: &OpData, terminator: &str) -> Result<()> {
    ensure!(v.module[op.regions[0]].arguments.is_empty(), "cannot have block arguments");
    let is_ended = last_op(v.module, op.regions[0]).is_some_and(|last| last.name == terminator);
    ensure!(is_ended, "must end in a {terminator}");
    Ok(())
}

fn verify_graph(v: &Verifier, op: &OpData) -> Result<()> {
    ensure!(op.operands.is_empty(), "cannot have operands");
    let nodes = v.module[op.regions[0]].ops.iter().map(|&node| &v.module[node]);
    let sunk: HashSet<_> =
        nodes.clone().filter(|node| node.name == SINK).map(|sink| sink.operands[0]).collect();
    for node @ OpData { name, location, .. } in nodes {
        ensure!(
            name != GRAPH && super::find(name).is_some() && node.dialect() == "tf_executor",
            "cannot hold {name} ({location}) outside an island"
        );
        let is_paired = |token| v.uses(token) == 1 && sunk.contains(&token);
        ensure!(
            name != SOURCE || is_paired(node.results[1]),
            "needs one sink, and no other use, for the token of {location}"
        );
    }
    verify_body(v, op, FETCH)
}

/// `%a, %b : T, U {attributes}`.
fn parse_terminator(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    p.typed_operands(op)?;
    p.op_attributes(op)?;
    Ok(Vec::new())
}

fn print_terminator<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    op.results.is_empty().then(|| p.typed_values(&op.operands).attributes(op, &[]))
}

fn verify_fetch(v: &Verifier, op: &OpData) -> Result<()> {
    let fetched = data_operands(v, op)?;
    v.same_types("value", fetched, "the graph", &v.module.types(&v.parent(GRAPH)?.results))
}

fn verify_yield(v: &Verifier, op: &OpData) -> Result<()> {
    let results = data(v.module, &v.parent(ISLAND)?.results);
    v.same_types("value", &op.operands, "the island", &v.module.types(results))
}

fn parse_controls(p: &mut Parser) -> Result<Vec<Operand>> {
    if p.sees("(") { p.delimited("()", Parser::operand) } else { Ok(Vec::new()) }
}

/// `(%control) { ... } {attributes}`, or `(%control) wraps "op"(...) : ...`.
fn parse_island(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let controls = parse_controls(p)?;
    p.resolve(op, &controls, &vec![Type::CONTROL; controls.len()])?;
    let yielded = if p.eat_keyword("wraps") {
        let (wrapped, body) = (p.generic_op()?, p.module.add_block([]));
        let results = p.module[wrapped].results.to_vec();
        op.location = p.module[wrapped].location.clone();
        op.regions.push(body);
        p.module[body].ops.push(wrapped);
        p.module.append(body, OpData::new(YIELD, &results, Attributes::default(), op.location.clone()), []);
        p.op_attributes(op)?;
        results
    } else {
        parse_body(p, op, YIELD)?
    };
    Ok(p.module.types(&yielded).into_iter().chain([Type::CONTROL]).collect())
}

fn print_island<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let (module, body) = (p.module, op.regions[0]);
    let last = last_op(module, body).filter(|last| last.name == YIELD)?;
    has_signature(module, op, Vec::new(), module.types(&last.operands)).then_some(())?;
    if !op.operands.is_empty() {
        p.put("(").values(&op.operands).put(")");
    }
    // `wraps` has room for one location and one set of attributes.
    if let [wrapped, _] = module[body].ops[..]
        && module[wrapped].results[..] == last.operands[..]
        && (op.location == module[wrapped].location || op.location == Location::Unknown && !p.style.locations)
        && op.attributes.is_empty()
        && last.attributes.is_empty()
        && module[body].arguments.is_empty()
    {
        return Some(p.put(" wraps ").generic_op(&module[wrapped]));
    }
    Some(p.put(" ").region(op, body).attributes(op, &[]))
}

fn verify_island(v: &Verifier, op: &OpData) -> Result<()> {
    let (inputs, _) = node_values(v, op)?;
    ensure!(inputs.is_empty(), "takes only controls as operands");
    verify_body(v, op, YIELD)
}

/// The types of a node's data operands and data results in the short form, which names only the type `ty`.
fn short_types(op: &OpData, ty: &Type) -> (Vec<Type>, Vec<Type>) {
    let scalar = |dtype| Type::tensor(dtype, PartialShape::known(&[]));
    let ty = || ty.clone();
    match op.name.as_str() {
        SWITCH => (vec![ty(), scalar(DType::Bool)], vec![ty(), ty()]),
        SWITCH_N => (vec![ty(), scalar(DType::I32)], vec![ty(); switch_outputs(op).unwrap_or(0)]),
        MERGE => (vec![ty(), ty()], vec![ty(), scalar(DType::I32)]),
        SOURCE => (vec![], vec![ty(), Type::TOKEN]),
        SINK => (vec![Type::TOKEN, ty()], vec![]),
        _ => (vec![ty()], vec![ty()]),
    }
}

/// Adds the controls to the data types of a node that has `operands` operands in all.
fn with_controls(
    op: &OpData,
    operands: usize,
    mut inputs: Vec<Type>,
    mut results: Vec<Type>,
) -> FunctionType {
    inputs.extend(repeat_n(Type::CONTROL, operands.saturating_sub(inputs.len())));
    results.extend((op.name != SINK).then_some(Type::CONTROL));
    FunctionType { inputs, results }
}

fn has_signature(module: &Module, op: &OpData, inputs: Vec<Type>, results: Vec<Type>) -> bool {
    module.signature(op) == with_controls(op, op.operands.len(), inputs, results)
}

/// Whether upstream reads a function type after this op, besides the short form.
fn has_long_form(op: &OpData) -> bool {
    matches!(op.name.as_str(), SWITCH | MERGE | ENTER | LOOP_COND)
}

/// `: T {attributes}` or `: (T, U) -> (V, W) {attributes}`.
fn parse_types(p: &mut Parser, op: &mut OpData, operands: &[Operand]) -> Result<Vec<Type>> {
    let signature = match p.colon_type()? {
        Type::Function(signature) if has_long_form(op) => FunctionType::clone(&signature),
        ty => {
            let (inputs, results) = short_types(op, &ty);
            with_controls(op, operands.len(), inputs, results)
        }
    };
    p.resolve(op, operands, &signature.inputs)?;
    p.op_attributes(op)?;
    Ok(signature.results)
}

fn print_types<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData, shown: &[&str]) -> Printed<'p, 'a> {
    let module = p.module;
    let ty = &module[*op.results.first().or(op.operands.get(1))?].ty;
    let (inputs, results) = short_types(op, ty);
    if has_signature(module, op, inputs, results) && !matches!(ty, Type::Function(_)) {
        return Some(p.put(" : ").put(ty).attributes(op, shown));
    }
    has_long_form(op).then(|| p.signature(op).attributes(op, shown))
}

/// `%a, %control : types`.
fn parse_node(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let operands = p.operands()?;
    parse_types(p, op, &operands)
}

fn print_node<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    print_types(p.put(if op.operands.is_empty() { "" } else { " " }).values(&op.operands), op, &[])
}

fn data_operands<'o>(v: &Verifier, op: &'o OpData) -> Result<&'o [Value]> {
    let inputs = data(v.module, &op.operands);
    let is_ordered = op.operands[inputs.len()..].iter().all(|&operand| v.module[operand].ty == Type::CONTROL);
    ensure!(is_ordered, "has a data operand after a control operand");
    Ok(inputs)
}

/// Checks what all nodes have in common, and returns the types of the data operands and data results.
fn node_values(v: &Verifier, op: &OpData) -> Result<(Vec<Type>, Vec<Type>)> {
    v.parent(GRAPH)?;
    let outputs = data(v.module, &op.results);
    ensure!(outputs.len() + 1 == op.results.len(), "must have one control result, its last");
    Ok((v.module.types(data_operands(v, op)?), v.module.types(outputs)))
}

/// As [`node_values`], for a node with fixed numbers of them.
fn fixed_values<const I: usize, const O: usize>(v: &Verifier, op: &OpData) -> Result<([Type; I], [Type; O])> {
    let (inputs, outputs) = node_values(v, op)?;
    ensure!(inputs.len() == I, "needs {I} data operands, but has {}", inputs.len());
    ensure!(outputs.len() == O, "needs {O} data results, but has {}", outputs.len());
    Ok((
        std::array::from_fn(|index| inputs[index].clone()),
        std::array::from_fn(|index| outputs[index].clone()),
    ))
}

fn verify_tensor_of(ty: &Type, dtype: DType, role: &str) -> Result<()> {
    let element = Type::Scalar(dtype);
    let fits = matches!(ty, Type::Tensor(tensor) if tensor.0 == element);
    ensure!(fits, "needs a tensor of {element} as its {role}, but has {ty}");
    Ok(())
}

/// A node may drop a reference or a handle's subtypes, and its shapes need only broadcast.
fn verify_forwards(input: &Type, output: &Type) -> Result<()> {
    let (Type::Tensor(from), Type::Tensor(to)) = (input, output) else {
        bail!("needs tensors, but turns {input} into {output}");
    };
    let gains_reference = matches!(to.0, Type::Reference(_)) && !matches!(from.0, Type::Reference(_));
    let same_element = from.0 == to.0 || from.0.dtype().is_some_and(|dtype| to.0.dtype() == Some(dtype));
    let [from_dims, to_dims] = [from, to].map(|tensor| tensor.1.dims().unwrap_or_default().iter().rev());
    let broadcasts =
        from_dims.zip(to_dims).all(|(a, b)| a == b || [a, b].iter().any(|dim| matches!(dim, None | Some(1))));
    ensure!(same_element && !gains_reference && broadcasts, "cannot turn {input} into {output}");
    Ok(())
}

fn verify_switch(v: &Verifier, op: &OpData) -> Result<()> {
    let ([input, predicate], outputs) = fixed_values::<2, 2>(v, op)?;
    verify_tensor_of(&predicate, DType::Bool, "predicate")?;
    outputs.iter().try_for_each(|output| verify_forwards(&input, output))
}

fn switch_outputs(op: &OpData) -> Option<usize> {
    op.attributes.get("num_outs")?.as_int()?.try_into().ok().filter(|&count| count > 0)
}

/// `%data, %index of 3 (%control) : T`.
fn parse_switch_n(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let mut operands = p.operands()?;
    p.expect_keyword("of")?;
    let start = p.position();
    op.attributes.set("num_outs", Attribute::Int(p.result_count()? as i64, DType::I64));
    switch_outputs(op).ok_or_else(|| p.error_at(start, "expected at least one output"))?;
    operands.extend(parse_controls(p)?);
    parse_types(p, op, &operands)
}

fn print_switch_n<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let (inputs, controls) = op.operands.split_at_checked(2)?;
    p.put(" ").values(inputs).put(" of ").put(switch_outputs(op).filter(|&count| count < op.results.len())?);
    if !controls.is_empty() {
        p.put(" (").values(controls).put(")");
    }
    print_types(p, op, &["num_outs"])
}

fn verify_switch_n(v: &Verifier, op: &OpData) -> Result<()> {
    let (inputs, outputs) = node_values(v, op)?;
    let [input, index] = &inputs[..] else { bail!("needs 2 data operands, but has {}", inputs.len()) };
    verify_tensor_of(index, DType::I32, "index")?;
    ensure!(
        switch_outputs(op) == Some(outputs.len()),
        "has {} outputs, so needs that as num_outs",
        outputs.len()
    );
    outputs.iter().try_for_each(|output| verify_forwards(input, output))
}

fn verify_merge(v: &Verifier, op: &OpData) -> Result<()> {
    let (inputs, outputs) = node_values(v, op)?;
    let [output, index] = &outputs[..] else { bail!("needs 2 data results, but has {}", outputs.len()) };
    ensure!(!inputs.is_empty(), "needs a data operand");
    verify_tensor_of(index, DType::I32, "index")?;
    inputs.iter().try_for_each(|input| verify_forwards(input, output))
}

/// `%data, %control frame "name" parallel_iterations 4 constant : types`.
fn parse_enter(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let operands = p.operands()?;
    p.expect_keyword("frame")?;
    op.attributes.set("frame_name", Attribute::string(p.string()?));
    let iterations =
        if p.eat_keyword("parallel_iterations") { p.count()? } else { DEFAULT_PARALLEL_ITERATIONS };
    op.attributes.set("parallel_iterations", Attribute::Int(iterations, DType::I64));
    op.attributes.set("is_constant", Attribute::Bool(p.eat_keyword("constant")));
    parse_types(p, op, &operands)
}

/// The frame's name, its parallel iterations and whether the value is constant, if they are well formed.
fn frame(op: &OpData) -> Option<(&Attribute, i64, bool)> {
    let name = op.attributes.get("frame_name").filter(|name| matches!(name, Attribute::String(_)))?;
    let iterations = op.attributes.get("parallel_iterations");
    let iterations = iterations.map_or(Some(DEFAULT_PARALLEL_ITERATIONS), Attribute::as_int)?;
    match op.attributes.get("is_constant").unwrap_or(&Attribute::Bool(false)) {
        &Attribute::Bool(is_constant) if iterations >= 0 => Some((name, iterations, is_constant)),
        _ => None,
    }
}

fn print_enter<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let (name, iterations, is_constant) = frame(op)?;
    p.put(" ").values(&op.operands).put(" frame ").put(name);
    if iterations != DEFAULT_PARALLEL_ITERATIONS {
        p.put(" parallel_iterations ").put(iterations);
    }
    p.put(if is_constant { " constant" } else { "" });
    print_types(p, op, &["frame_name", "parallel_iterations", "is_constant"])
}

fn verify_enter(v: &Verifier, op: &OpData) -> Result<()> {
    ensure!(
        frame(op).is_some(),
        "needs a string frame_name, a count parallel_iterations and a boolean is_constant"
    );
    verify_forwarding(v, op)
}

fn verify_forwarding(v: &Verifier, op: &OpData) -> Result<()> {
    let ([input], [output]) = fixed_values(v, op)?;
    if input == output { Ok(()) } else { verify_forwards(&input, &output) }
}

fn verify_loop_cond(v: &Verifier, op: &OpData) -> Result<()> {
    let ([input], [output]) = fixed_values(v, op)?;
    [input, output].iter().try_for_each(|ty| verify_tensor_of(ty, DType::Bool, "predicate"))
}

fn verify_source(v: &Verifier, op: &OpData) -> Result<()> {
    let ([], [_, token]) = fixed_values(v, op)?;
    ensure!(op.operands.is_empty(), "cannot have operands");
    ensure!(token == Type::TOKEN, "needs a token as its second result, but has {token}");
    Ok(())
}

/// `[%token] %data, %control : T`.
fn parse_sink(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let mut operands = p.delimited("[]", Parser::operand)?;
    operands.extend(p.operands()?);
    parse_types(p, op, &operands)
}

fn print_sink<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    let (token, rest) = op.operands.split_at_checked(1)?;
    print_types(p.put("[").values(token).put("] ").values(rest), op, &[])
}

fn verify_sink(v: &Verifier, op: &OpData) -> Result<()> {
    v.parent(GRAPH)?;
    let (&[token, input], []) = (data_operands(v, op)?, &op.results[..]) else {
        bail!("needs a token and a value as its data operands, and no results");
    };
    let source = v.module.defining_op(token).map(|source| &v.module[source]);
    let Some(source) = source.filter(|source| source.name == SOURCE && source.results[1] == token) else {
        bail!("needs the token of a {SOURCE}");
    };
    v.same_types("value", &[input], "its source", &v.module.types(&source.results[..1]))
}

/// `%control, %control {attributes}`.
fn parse_trigger(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let controls = p.operands()?;
    p.resolve(op, &controls, &vec![Type::CONTROL; controls.len()])?;
    p.op_attributes(op)?;
    Ok(vec![Type::CONTROL])
}

fn print_trigger<'p, 'a>(p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
    has_signature(p.module, op, Vec::new(), Vec::new()).then(|| match op.operands[..] {
        // Even empty braces keep the next op's results from being read as operands.
        [] => p.put(" ").put(&op.attributes),
        _ => p.put(" ").values(&op.operands).attributes(op, &[]),
    })
}

fn verify_trigger(v: &Verifier, op: &OpData) -> Result<()> {
    fixed_values::<0, 0>(v, op).map(drop)
}
