//! Builds a function for each body, with an island for each node.

use formats::Graph;
use formats::proto::op_def::ArgDef;
use formats::proto::{self, NodeDef};
use ir::{Attribute, Attributes, Block, Location, Module, Name, Op, OpData, Type, Value, tf_executor};
use ops::families::graph::LegacyCall;
use ops::{Behavior, Declaration};
use smallvec::SmallVec;
use tensor::{DType, PartialShape, Result, bail, ensure, error};

use super::describe::Types;
use super::reach::{Body, Reach, callees};
use super::scope::{Port, Source, control_inputs, data_inputs, signature};
use super::{Cut, MAIN, at, attributes, dataflow, declaration, loading};
use crate::derived;
use crate::extend::declared;

pub(super) fn module(graph: &Graph, cut: &Cut, reach: &Reach) -> Result<Module> {
    if let Some(name) = reach.recursive {
        bail!(Unimplemented, "function {name:?} calls itself, and recursion is not supported");
    }
    let types = Types::new(graph, &reach.main.scope);
    for feed in &cut.feeds {
        let dtype = types.produced(&feed.tensor)?.unwrap_or(feed.dtype);
        ensure!(dtype == feed.dtype, "tensor {:?} is {dtype}, but is fed {}", feed.tensor, feed.dtype);
    }

    let mut module = Module::default();
    let feeds = cut.feeds.iter().map(|feed| Type::tensor(feed.dtype, feed.shape.clone())).collect();
    let (main, _) = Function::build(&mut module, graph, &reach.main, MAIN, feeds)?;
    let inputs = cut.feeds.iter().map(|feed| feed.tensor.clone()).collect();
    let names = [("inputs", &inputs), ("outputs", &cut.fetches), ("control_outputs", &cut.targets)];
    let names = names.map(|(key, names): (_, &Vec<_>)| (key, Attribute::string(names.join(","))));
    module[main].attributes.set("tf.entry_function", Attribute::Dictionary(Attributes::from_iter(names)));

    for body in &reach.functions {
        add_library_function(&mut module, graph, body).map_err(|error| body.scope.locate(error))?;
    }
    Ok(module)
}

fn add_library_function(module: &mut Module, graph: &Graph, body: &Body) -> Result<()> {
    let Some((_, signature)) = body.scope.function else { return Ok(()) };
    let arguments = dtypes(&signature.input_arg)?.into_iter().map(Type::unranked).collect();
    let symbol = attributes::symbol(graph, &signature.name);
    let (function, returned) = Function::build(module, graph, body, &symbol, arguments)?;
    module[function].attributes.set("sym_visibility", Attribute::string("private"));
    check_list("returns", &dtypes(&signature.output_arg)?, &returned)
}

/// The types of a function's arguments or results.
pub(super) fn dtypes(args: &[ArgDef]) -> Result<Vec<DType>> {
    let dtype = |arg: &ArgDef| {
        let attribute = [&*arg.type_attr, &arg.type_list_attr, &arg.number_attr].concat();
        ensure!(
            attribute.is_empty(),
            Unimplemented,
            "{:?} depends on attribute {attribute}, and polymorphic functions are not supported",
            arg.name
        );
        proto::dtype(arg.r#type)
    };
    args.iter().map(dtype).collect()
}

fn check_list(verb: &str, declared: &[DType], got: &[DType]) -> Result<()> {
    let list = |dtypes: &[DType]| Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())).join(", ");
    ensure!(declared == got, "the function {verb} ({}), not ({})", list(declared), list(got));
    Ok(())
}

struct Function<'a, 'g> {
    module: &'a mut Module,
    graph: &'g Graph,
    body: &'a Body<'g>,
    /// The function's own block, and that of its `tf_executor.graph`.
    entry: Block,
    islands: Block,
    /// For each node that has been built: its island and the op that this wraps, or else its own op twice.
    built: Vec<Option<(Op, Op)>>,
}

impl<'a, 'g> Function<'a, 'g> {
    /// Returns the function and the types of its results.
    fn build(
        module: &'a mut Module,
        graph: &'g Graph,
        body: &'a Body<'g>,
        name: &str,
        arguments: Vec<Type>,
    ) -> Result<(Op, Vec<DType>)> {
        body.check_acyclic()?;
        let (entry, islands) = (module.add_block(arguments), module.add_block([]));
        let mut this =
            Self { module, graph, body, entry, islands, built: vec![None; body.scope.nodes.len()] };
        for &index in &body.order {
            let node = &body.scope.nodes[index];
            let added =
                if dataflow::is_back_edge(node) { this.add_source(node) } else { this.add_node(node) };
            this.built[index] = Some(added.map_err(at(node))?);
        }
        for (&index, node) in
            body.order.iter().zip(body.nodes()).filter(|(_, node)| dataflow::is_back_edge(node))
        {
            this.add_sink(index).map_err(at(node))?;
        }

        let mut fetched =
            body.results.iter().map(|&source| this.value(source)).collect::<Result<Vec<_>>>()?;
        let (dtypes, types) = (this.dtypes(&fetched), this.module.types(&fetched));
        fetched.extend(body.targets.iter().map(|&node| this.control(node)));
        let module = this.module;
        module.append(islands, plain(tf_executor::FETCH, &fetched, &Location::Unknown), []);
        let graph = module.append(entry, plain(tf_executor::GRAPH, &[], &Location::Unknown), types);
        module[graph].regions.push(islands);
        module.append(entry, plain(Module::RETURN, &module[graph].results, &Location::Unknown), []);
        Ok((module.add_function(name, entry), dtypes))
    }

    /// The values of a node's data inputs, and the controls that it waits for.
    fn inputs(&self, node: &NodeDef) -> Result<(SmallVec<[Value; 4]>, Vec<Value>)> {
        let scope = &self.body.scope;
        let operands = data_inputs(node).map(|input| self.value(scope.source(input)?));
        let operands = operands.collect::<Result<SmallVec<[_; 4]>>>()?;
        let controls = control_inputs(node).filter_map(|input| scope.control(input).transpose());
        let mut controls = controls.map(|node| Ok(self.control(node?))).collect::<Result<Vec<_>>>()?;
        controls.sort_unstable();
        controls.dedup();
        Ok((operands, controls))
    }

    fn add_node(&mut self, node: &NodeDef) -> Result<(Op, Op)> {
        let (operands, controls) = self.inputs(node)?;
        let (name, attributes, mut types) = self.translate(node, &self.dtypes(&operands))?;
        let location = location_of(node);
        if let Some(name) = dataflow::executor_op(node) {
            // Upstream's short syntax of a `Merge` implies this type.
            if name == tf_executor::MERGE {
                types[1] = Type::tensor(DType::I32, PartialShape::known(&[]));
            }
            let data = OpData::new(name, &[&operands[..], &controls].concat(), attributes, location);
            let op = self.module.append(self.islands, data, types.into_iter().chain([Type::CONTROL]));
            return Ok((op, op));
        }
        let (module, data) = (&mut *self.module, OpData::new(name, &operands, attributes, location.clone()));
        let inner = module.add_block([]);
        let op = module.append(inner, data, types.iter().cloned());
        module.append(inner, plain(tf_executor::YIELD, &module[op].results, &location), []);
        let types = types.into_iter().chain([Type::CONTROL]);
        let island = module.append(self.islands, plain(tf_executor::ISLAND, &controls, &location), types);
        module[island].regions.push(inner);
        Ok((island, op))
    }

    /// The half of a `NextIteration` that comes before its users.
    fn add_source(&mut self, node: &NodeDef) -> Result<(Op, Op)> {
        let dtype = Types::new(self.graph, &self.body.scope).produced(&node.name)?;
        let ty = Type::unranked(dtype.ok_or_else(|| error!(InvalidArgument, "attribute T is missing"))?);
        let data = plain(tf_executor::SOURCE, &[], &location_of(node));
        let source = self.module.append(self.islands, data, [ty, Type::TOKEN, Type::CONTROL]);
        Ok((source, source))
    }

    /// The half that comes after its inputs.
    fn add_sink(&mut self, index: usize) -> Result<()> {
        let node = &self.body.scope.nodes[index];
        let ((operands, controls), source) = (self.inputs(node)?, self.ops_of(index).0.results.clone());
        self.translate(node, &self.dtypes(&operands))?;
        self.module[source[0]].ty = self.module[operands[0]].ty.clone();
        let data =
            plain(tf_executor::SINK, &[&source[1..2], &operands, &controls].concat(), &location_of(node));
        self.module.append(self.islands, data, []);
        Ok(())
    }

    /// The name, the attributes and the result types of a node's op.
    fn translate(&self, node: &NodeDef, operands: &[DType]) -> Result<(Name, Attributes, Vec<Type>)> {
        let (op, mut attributes) = match declaration(self.graph, node) {
            Some(op) => (op, self.attributes_of(node)?),
            None => (&LegacyCall::DEF, self.call_attributes(&node.op)?),
        };
        let results = op.result_types(&attributes, operands)?;
        derived::complete(op.inputs, &mut attributes, operands)?;
        if matches!(op.behavior, Behavior::Call) {
            ensure!(matches!(attributes.get("f"), Some(Attribute::Symbol(_))), "attribute f is missing");
            let [callee] = callees(self.graph, node)?[..] else { bail!("it must name one function") };
            let signature = signature(self.graph, callee)?;
            check_list("takes", &dtypes(&signature.input_arg)?, operands)?;
            check_list("returns", &dtypes(&signature.output_arg)?, &results)?;
        }
        // No later pass checks the attributes of these, as it does those of the `tf` dialect.
        if let Some(name) = dataflow::executor_op(node) {
            op.check_attributes(&attributes)?;
            let has_frame = name != tf_executor::ENTER
                || attributes.get("frame_name").and_then(Attribute::as_str).is_some();
            ensure!(has_frame, "attribute frame_name is missing");
            ensure!(
                name == tf_executor::CONTROL_TRIGGER || !(operands.is_empty() || results.is_empty()),
                "it passes no value on"
            );
        }
        if let Some(Attribute::Dense(value)) = attributes.get("value").filter(|_| node.op == "Const") {
            ensure!(results == [value.dtype()], "its value is {}, unlike its dtype", value.dtype());
        }
        // Upstream's verifier wants these spelled out.
        if node.op.ends_with("PartitionedCall") {
            for name in ["config", "config_proto", "executor_type"] {
                attributes.set(name, attributes.get(name).cloned().unwrap_or_else(|| Attribute::string("")));
            }
        }
        let function = self.body.scope.function.map(|(_, signature)| &*signature.name);
        if let Some([container, shared_name]) = loading::shared_name(self.graph, node, function)? {
            attributes.set("container", Attribute::string(container));
            attributes.set("shared_name", Attribute::string(shared_name));
        }
        let types = results.into_iter().map(|dtype| result_type(dtype, &attributes)).collect();
        Ok((Name::new_static(op.name), attributes, types))
    }

    /// Our own ops know their defaults, and those that the user supplies get theirs here.
    fn attributes_of(&self, node: &NodeDef) -> Result<Attributes> {
        match self.graph.declared.get(&node.op) {
            Some(op) => {
                attributes::convert(self.graph, &[declared::defaults(op), node.attr.clone()].concat())
            }
            None => attributes::convert(self.graph, &node.attr),
        }
    }

    fn call_attributes(&self, function: &str) -> Result<Attributes> {
        let results = dtypes(&signature(self.graph, function)?.output_arg)?;
        Ok(Attributes::from_iter([
            ("f", Attribute::Symbol(attributes::symbol(self.graph, function))),
            ("Tout", Attribute::Array(results.into_iter().map(attributes::of_dtype).collect())),
        ]))
    }

    fn dtypes(&self, values: &[Value]) -> Vec<DType> {
        values.iter().filter_map(|&value| self.module[value].ty.dtype()).collect()
    }

    fn ops_of(&self, node: usize) -> (&OpData, &OpData) {
        let (island, op) = self.built[node].expect("a node is built after its inputs");
        (&self.module[island], &self.module[op])
    }

    fn control(&self, node: usize) -> Value {
        let results = &self.ops_of(node).0.results;
        results[results.len() - 1]
    }

    fn value(&self, source: Source) -> Result<Value> {
        let (index, port) = match source {
            Source::Argument(index) => return Ok(self.module[self.entry].arguments[index]),
            Source::Output(index, port) => (index, port),
        };
        let (node, (island, op)) = (&self.body.scope.nodes[index], self.ops_of(index));
        let outputs =
            &island.results[..if dataflow::is_back_edge(node) { 1 } else { island.results.len() - 1 }];
        let found =
            position(self.graph, node, &op.attributes, port)?.and_then(|position| outputs.get(position));
        found.copied().ok_or_else(|| no_output(node, port, outputs.len()))
    }
}

pub(super) fn no_output(node: &NodeDef, Port { name, index }: Port, count: usize) -> tensor::Error {
    let port = name.map_or(index.to_string(), |name| format!("{name}:{index}"));
    error!(InvalidArgument, "{} {:?} has {count} outputs, and none is {port}", node.op, node.name)
}

/// An unranked tensor. Upstream's verifier wants a new variable or list to tell the type that it holds.
fn result_type(dtype: DType, attributes: &Attributes) -> Type {
    let held = match dtype {
        DType::Resource => attributes.get("dtype"),
        DType::Variant => attributes.get("element_dtype"),
        _ => None,
    };
    let element = match held.and_then(Attribute::as_dtype) {
        Some(held) => Type::Handle(dtype, [Type::unranked(held)].into()),
        None => Type::Scalar(dtype),
    };
    Type::Tensor((element, PartialShape::UNRANKED).into())
}

fn location_of(node: &NodeDef) -> Location {
    Location::Node { op: Name::new(&node.op), name: Name::new(&node.name) }
}

fn plain(name: &'static str, operands: &[Value], location: &Location) -> OpData {
    OpData::new(Name::new_static(name), operands, Attributes::default(), location.clone())
}

/// Where an output stands among all those of its node.
fn position(graph: &Graph, node: &NodeDef, attributes: &Attributes, port: Port) -> Result<Option<usize>> {
    let Some(name) = port.name else { return Ok(Some(port.index)) };
    let Some(op) = declaration(graph, node) else {
        let outputs = &signature(graph, &node.op)?.output_arg;
        return Ok(outputs.iter().position(|output| output.name == name && port.index == 0));
    };
    let mut start = 0;
    for output in op.outputs {
        let len = output.len(attributes)?.unwrap_or_default();
        // A composite that is written in MLIR may leave its only result without a name.
        if output.name == name || output.name.is_empty() && op.outputs.len() == 1 {
            return Ok((port.index < len).then(|| start + port.index));
        }
        start += len;
    }
    Ok(None)
}
