//! Finds the element types that MLRT's tensors have lost. Values that must be alike are joined, a future or
//! a promise with what it carries, and each group takes the type that some op states.

use cranelift_entity::SecondaryMap;
use hashbrown::HashMap;
use ir::{Attribute, Module, Name, Op, OpData, Type, Value, mlrt, tf_mlrt};
use ops::families::control::{Case, If, While};
use ops::families::state::variables::{AssignVariableOp, ReadVariableOp};
use ops::{Behavior, Declaration};
use tensor::{DType, Result, ensure};

use crate::conventions::{DECLARED_TYPE, port};
use crate::derived;
use crate::edit::{function_ops, ops_in};

/// The container of the variables that stand for `set_resource` and `get_resource`.
pub const RESOURCES: &str = "tf_mlrt";

/// A tensor whose type nothing tells keeps `!tf_mlrt.tensor`.
pub fn give_types(module: &mut Module) -> Result<()> {
    let ops = ops_in(module, module.body());
    let blocks = ops.iter().flat_map(|&op| &module[op].regions);
    let arguments = blocks.flat_map(|&block| &module[block].arguments);
    let values = Vec::from_iter(arguments.chain(ops.iter().flat_map(|&op| &module[op].results)).copied());

    let functions = module.functions().map(|(name, function)| (name.into(), function)).collect();
    let mut groups = Groups {
        module,
        functions,
        parents: SecondaryMap::new(),
        dtypes: SecondaryMap::new(),
        resources: HashMap::new(),
    };
    ops.iter().for_each(|&op| groups.join_in(&module[op]));
    for &value in &values {
        module[value].ty.dtype().map_or(Ok(()), |dtype| groups.state(value, dtype))?;
    }
    for &op in &ops {
        groups.state_types(&module[op]).map_err(|error| error.at(&module[op].location))?;
    }
    let dtype = |&value: &Value| {
        let root = groups.root(value);
        groups.dtypes[root]
    };
    let dtypes = Vec::from_iter(values.iter().map(dtype));
    drop(groups);
    for (dtype, value) in dtypes.into_iter().zip(values) {
        let ty = &mut module[value].ty;
        if let Some(dtype) = dtype.filter(|_| *ty == tf_mlrt::TENSOR || matches!(ty, Type::Scalar(_))) {
            *ty = Type::unranked(dtype);
        }
    }
    function_ops(module).into_iter().for_each(|function| module.update_function_type(function));
    Ok(())
}

struct Groups<'m> {
    module: &'m Module,
    functions: HashMap<Name, Op>,
    parents: SecondaryMap<Value, Option<Value>>,
    /// That of each group, at its root.
    dtypes: SecondaryMap<Value, Option<DType>>,
    /// A value that each of the resources holds.
    resources: HashMap<&'m str, Value>,
}

impl<'m> Groups<'m> {
    fn root(&mut self, mut value: Value) -> Value {
        while let Some(parent) = self.parents[value] {
            let next = self.parents[parent].unwrap_or(parent);
            (self.parents[value], value) = (Some(next), next);
        }
        value
    }

    fn join(&mut self, these: &[Value], those: &[Value]) {
        for (&this, &that) in these.iter().zip(those) {
            let (this, that) = (self.root(this), self.root(that));
            self.parents[this] = (this != that).then_some(that);
        }
    }

    fn state(&mut self, value: Value, dtype: DType) -> Result<()> {
        let root = self.root(value);
        let known = *self.dtypes[root].get_or_insert(dtype);
        ensure!(known == dtype, "a value is used both as {known} and as {dtype}");
        Ok(())
    }

    /// The arguments and the returned values of a function.
    fn ends(&self, function: Op) -> [&'m [Value]; 2] {
        let body = &self.module[self.module[function].regions[0]];
        [&body.arguments, body.ops.last().map_or(&[], |&last| &self.module[last].operands)]
    }

    /// Those of each function that an attribute names.
    fn callees(&self, op: &OpData, attribute: &str) -> Vec<[&'m [Value]; 2]> {
        let named = op
            .attributes
            .get(attribute)
            .map_or(&[][..], |one| one.as_array().unwrap_or(std::slice::from_ref(one)));
        named
            .iter()
            .filter_map(|name| self.functions.get(name.as_symbol()?))
            .map(|&callee| self.ends(callee))
            .collect()
    }

    fn call(&mut self, op: &OpData, attribute: &str, operands: &[Value], results: &[Value]) {
        for [arguments, returned] in self.callees(op, attribute) {
            self.join(arguments, operands);
            self.join(returned, results);
        }
    }

    fn join_in(&mut self, op: &'m OpData) {
        let (operands, results) = (&op.operands[..], &op.results[..]);
        let rest = operands.get(1..).unwrap_or_default();
        match op.name.as_str() {
            Module::CALL | mlrt::ASYNC => self.call(op, "callee", operands, results),
            If::NAME | Case::NAME => {
                ["then_branch", "else_branch", "branches"]
                    .into_iter()
                    .for_each(|key| self.call(op, key, rest, results));
            }
            While::NAME => {
                self.join(operands, results);
                self.call(op, "cond", operands, &[]);
                self.call(op, "body", operands, results);
            }
            tf_mlrt::ALLOCATE_FUTURES => self.join(results, &results[results.len() / 2..]),
            tf_mlrt::TF_AWAIT => self.join(operands, results),
            tf_mlrt::TF_PROMISE => self.join(operands, rest),
            // The body takes a future and a promise of each list, two counters, and the invariants.
            tf_mlrt::TF_MAP_FN => {
                self.join(rest, results);
                let lists = results.iter().flat_map(|&list| [list; 2]);
                let passed = lists.chain([operands[0]; 2]).chain(rest[results.len()..].iter().copied());
                self.call(op, "body_fn", &Vec::from_iter(passed), &[]);
            }
            AssignVariableOp::NAME | ReadVariableOp::NAME => {
                let handle = operands.first().and_then(|&handle| self.module.defining_op(handle));
                let text = |key| self.module[handle?].attributes.get(key)?.as_str();
                if let Some(index) = text("shared_name").filter(|_| text("container") == Some(RESOURCES))
                    && let Some(&value) = rest.first().or(results.first())
                {
                    let first = *self.resources.entry(index).or_insert(value);
                    self.join(&[first], &[value]);
                }
            }
            name if ops::find(name).is_some_and(|def| matches!(def.behavior, Behavior::Call)) => {
                self.call(op, "f", operands, results);
            }
            _ => {}
        }
    }

    fn state_types(&mut self, op: &OpData) -> Result<()> {
        if op.name == Module::FUNCTION && !op.regions.is_empty() {
            for (index, &argument) in self.module[op.regions[0]].arguments.iter().enumerate() {
                let declared = port(op, "arg_attrs", index).and_then(|port| port.get(DECLARED_TYPE));
                declared.and_then(Attribute::as_dtype).map_or(Ok(()), |dtype| self.state(argument, dtype))?;
            }
        }
        if op.name == tf_mlrt::TF_MAP_FN {
            self.state(op.operands[0], DType::I32)?;
        }
        let Some(def) = ops::find(&op.name) else { return Ok(()) };
        for (args, mut values) in [(def.inputs, &op.operands[..]), (def.outputs, &op.results)] {
            for (arg, len) in args.iter().zip(derived::lengths(args, &op.attributes, values.len())?) {
                let own = values.split_off(..len).unwrap_or_default().iter().enumerate();
                for (offset, &value) in own {
                    derived::stated(arg, offset, &op.attributes)
                        .map_or(Ok(()), |dtype| self.state(value, dtype))?;
                }
            }
        }
        Ok(())
    }
}
