//! Checks the structure of a module. The rules of single ops are in [`crate::dialects`].

use cranelift_entity::SecondaryMap;
use hashbrown::HashMap;
use tensor::{Error, Result, bail, ensure, error};

use crate::dialects::{self, Known, tf_saved_model};
use crate::{Attribute, Block, FunctionType, MAX_NESTING, Module, Op, OpData, Origin, Type, Value};

/// Finds the first broken rule, and names the op that breaks it with its location.
pub fn verify(module: &Module) -> Result<()> {
    find_fault(module).map_err(|(op, error)| error.at(&module[op].location))
}

/// An op, and the rule that it breaks.
type Fault = (Op, Error);

pub(crate) fn find_fault(module: &Module) -> Result<(), Fault> {
    let mut verifier = Verifier {
        module,
        parents: Vec::new(),
        symbols: Vec::new(),
        values: SecondaryMap::new(),
        isolation: 0,
    };
    verifier.block(module.body(), true)
}

#[derive(Clone, Copy, Default)]
struct ValueState {
    /// The nesting of its block, while the value is in scope.
    depth: Option<usize>,
    is_defined: bool,
    uses: usize,
}

pub(crate) struct Verifier<'a> {
    pub module: &'a Module,
    parents: Vec<&'a OpData>,
    /// The symbols of each enclosing module.
    symbols: Vec<HashMap<&'a str, &'a OpData>>,
    values: SecondaryMap<Value, ValueState>,
    /// The nesting of the innermost function's body. Values from further out are hidden.
    isolation: usize,
}

impl<'a> Verifier<'a> {
    /// The op that holds the one being checked, which must have the given name.
    pub fn parent(&self, name: &str) -> Result<&'a OpData> {
        let parent = self.parents.last().copied().filter(|parent| parent.name == name);
        parent.ok_or_else(|| error!(InvalidArgument, "must stand directly in a {name}"))
    }

    /// How often a value has been used so far. An op is checked after its regions.
    pub fn uses(&self, value: Value) -> usize {
        self.values[value].uses
    }

    /// The type of the function that an attribute of `op` names.
    pub fn callee(&self, op: &OpData, attribute: &str) -> Result<&'a FunctionType> {
        let Some(name) = op.attributes.get(attribute).and_then(Attribute::as_symbol) else {
            bail!("needs a function as its attribute {attribute:?}");
        };
        self.function(name)
    }

    /// The symbol with this name in the innermost module.
    pub fn symbol(&self, name: &str) -> Option<&'a OpData> {
        self.symbols.last()?.get(name).copied()
    }

    fn function(&self, name: &str) -> Result<&'a FunctionType> {
        let ty = self.symbol(name).and_then(OpData::function_type);
        ty.ok_or_else(|| error!(InvalidArgument, "calls @{name}, but there is no such function"))
    }

    /// The name and the type of each function that an attribute of `op` names, alone or in an array.
    pub fn callees<'o>(&self, op: &'o OpData, attribute: &str) -> Result<Vec<(&'o str, &'a FunctionType)>> {
        let Some(attribute) = op.attributes.get(attribute) else { return Ok(Vec::new()) };
        let names = attribute.as_array().unwrap_or(std::slice::from_ref(attribute));
        let names = names.iter().filter_map(Attribute::as_symbol);
        names.map(|name| Ok((name.as_str(), self.function(name)?))).collect()
    }

    /// Checks that each function which an attribute of `op` names takes and gives exactly such values.
    pub fn calls(&self, op: &OpData, attribute: &str, arguments: &[Value], results: &[Value]) -> Result<()> {
        self.callees(op, attribute)?.into_iter().try_for_each(|(name, ty)| {
            self.same_types("argument", arguments, &format!("@{name}"), &ty.inputs)?;
            self.same_types("result", results, &format!("@{name}"), &ty.results)
        })
    }

    /// Checks that `values`, which are the op's `role`s, have exactly the types that `owner` declares.
    pub fn same_types(&self, role: &str, values: &[Value], owner: &str, types: &[Type]) -> Result<()> {
        ensure!(values.len() == types.len(), "has {} {role}s, but {owner} has {}", values.len(), types.len());
        for (index, (&value, declared)) in values.iter().zip(types).enumerate() {
            let ty = &self.module[value].ty;
            ensure!(ty == declared, "has {ty} as {role} {index}, but {owner} has {declared}");
        }
        Ok(())
    }

    fn define(&mut self, values: &[Value], origin: impl Fn(usize) -> Origin) -> Result<()> {
        for (index, &value) in values.iter().enumerate() {
            let state = &mut self.values[value];
            let is_own = !state.is_defined && self.module[value].origin == origin(index);
            ensure!(is_own, "defines a value that is also defined elsewhere");
            (state.is_defined, state.depth) = (true, Some(self.parents.len()));
        }
        Ok(())
    }

    fn block(&mut self, block: Block, is_module: bool) -> Result<(), Fault> {
        let module = self.module;
        let ops = &module[block].ops;
        if is_module {
            self.symbols.push(symbol_table(module, block)?);
        }
        for (position, &op) in ops.iter().enumerate() {
            let (data, form) = (&module[op], dialects::find(&module[op].name));
            self.before_regions(data, form, position + 1 == ops.len())
                .map_err(|error| blame(module, op, error))?;
            self.regions(op, form.is_some_and(|form| form.is_isolated))?;
            let checked = form.map_or(Ok(()), |form| form.check(self, data));
            let defined =
                checked.and_then(|()| self.define(&data.results, |index| Origin::Result(op, index)));
            defined.map_err(|error| blame(module, op, error))?;
        }
        for &value in ops.iter().flat_map(|&op| &module[op].results).chain(&module[block].arguments) {
            self.values[value].depth = None;
        }
        if is_module {
            let attributes = self.parents.last().map_or(&module.attributes, |parent| &parent.attributes);
            let mut rules = tf_saved_model::Rules::new(attributes);
            for &op in ops {
                rules.check(self, &module[op]).map_err(|error| blame(module, op, error))?;
            }
            self.symbols.pop();
        }
        Ok(())
    }

    fn before_regions(&mut self, op: &OpData, form: Option<&Known>, is_last: bool) -> Result<()> {
        ensure!(!op.name.is_empty(), "was erased, but still stands in a block");
        let is_too_deep = self.parents.len() == MAX_NESTING && !op.regions.is_empty();
        ensure!(!is_too_deep, ResourceExhausted, "nests deeper than the limit of {MAX_NESTING}");
        for (index, &operand) in op.operands.iter().enumerate() {
            let state = &mut self.values[operand];
            let Some(depth) = state.depth else { bail!("uses operand {index} where it is not defined") };
            ensure!(depth >= self.isolation, "takes operand {index} from outside its function");
            state.uses += 1;
        }
        if let Some(form) = form {
            ensure!(form.regions.contains(&op.regions.len()), "cannot have {} regions", op.regions.len());
            ensure!(is_last || !form.is_terminator, "must be the last op of its block");
            ensure!(op.results.is_empty() || !form.is_terminator, "cannot have results");
        }
        Ok(())
    }

    fn regions(&mut self, op: Op, is_isolated: bool) -> Result<(), Fault> {
        let (module, outer) = (self.module, self.isolation);
        self.parents.push(&module[op]);
        if is_isolated {
            self.isolation = self.parents.len();
        }
        for &region in &module[op].regions {
            let defined =
                self.define(&self.module[region].arguments, |index| Origin::Argument(region, index));
            defined.map_err(|error| blame(module, op, error))?;
            self.block(region, module[op].name == Module::NAME)?;
        }
        self.parents.pop();
        self.isolation = outer;
        Ok(())
    }
}

fn symbol_table(module: &Module, block: Block) -> Result<HashMap<&str, &OpData>, Fault> {
    let mut symbols = HashMap::new();
    for &op in &module[block].ops {
        if let Some(name) = module[op].symbol_name()
            && let Some(first) = symbols.insert(name, &module[op])
        {
            let error = error!(InvalidArgument, "defines @{name} again, after {}", first.location);
            return Err(blame(module, op, error));
        }
    }
    Ok(symbols)
}

fn blame(module: &Module, op: Op, error: Error) -> Fault {
    (op, Error::new(error.code(), format!("{} {}", module[op].name, error.message())))
}
