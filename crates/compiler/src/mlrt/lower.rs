//! `tf-to-mlrt`: turns ops into `tf_mlrt.executeop`s, control flow into `mlrt` ops, and tensors' types into
//! `!tf_mlrt.tensor`. Control flow must be in its functional form.

use formats::proto::TensorProto;
use hashbrown::HashMap;
use ir::{Attribute, Attributes, Location, Module, Name, Op, OpData, Type, Value, mlrt, tf_mlrt};
use ops::families::control::{Case, If, StatelessCase, StatelessIf, StatelessWhile, While};
use ops::families::graph::Const;
use ops::{AttributeValue, Behavior, Declaration, Symbol};
use tensor::{DType, Result, bail, ensure};

use super::{CREATE_KERNELS, Writer, node_def};
use crate::conventions::SEMANTICS;
use crate::derived;
use crate::edit::{function_ops, ops_in};
use crate::passes::outline::Symbols;
use crate::passes::{Context, Replacements};
use crate::schedule::op_keys::OP_KEY;

const FLAG: Type = Type::Scalar(DType::Bool);

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    let ops = ops_in(module, module.body());
    let keys = ops.iter().filter_map(|&op| module[op].attributes.get(OP_KEY)?.as_int());
    let next_key = keys.max().map_or(0, |last| last.saturating_add(1));
    let mut lowering =
        Lowering { next_key, symbols: Symbols::of(module), kernels: Vec::new(), helpers: HashMap::new() };
    // Derived attributes need the types, so all are found before any is lost.
    for &op in &ops {
        if let Some(def) = ops::find(&module[op].name).filter(|_| module[op].regions.is_empty()) {
            derived::recover(module, op, def).map_err(|error| error.at(&module[op].location))?;
        }
    }
    for function in function_ops(module) {
        let (body, mut replacements) = (module[function].regions[0], Replacements::default());
        let results = module[body].ops.iter().flat_map(|&op| module[op].results.iter().copied());
        for value in Vec::from_iter(results.chain(module[body].arguments.iter().copied())) {
            module[value].ty.shape().is_some().then(|| module[value].ty = tf_mlrt::TENSOR);
        }
        for op in std::mem::take(&mut module[body].ops) {
            replacements.apply(&mut module[op]);
            let mut w = Writer { location: module[op].location.clone(), module, block: body };
            match lowering.lower(&mut w, op).map_err(|error| error.at(&w.location))? {
                Some(values) => {
                    replacements.insert(&module[op].results, &values);
                    module.erase(op);
                }
                None => module[body].ops.push(op),
            }
        }
        module.update_function_type(function);
    }

    let (block, name) = (module.add_block([]), lowering.symbols.fresh(CREATE_KERNELS));
    let mut w = Writer { module, block, location: Location::Unknown };
    lowering.kernels.into_iter().for_each(|kernel| _ = w.op(tf_mlrt::CREATE_OP, &[], kernel, []));
    w.op(Module::RETURN, &[], [], []);
    let function = module.add_function(&name, block);
    // In a saved model only what is exported may be public.
    if module.attributes.get(SEMANTICS).is_some() {
        module[function].attributes.set("sym_visibility", Attribute::string("private"));
    }
    Ok(())
}

struct Lowering {
    next_key: i64,
    symbols: Symbols,
    /// The attributes of each `createop`.
    kernels: Vec<[(&'static str, Attribute); 2]>,
    /// The function made for a loop's condition, and for its condition and body.
    helpers: HashMap<(Name, Option<Name>), Name>,
}

impl Lowering {
    /// The values that replace the results of `op`, unless it stays.
    fn lower(&mut self, w: &mut Writer, op: Op) -> Result<Option<Vec<Value>>> {
        let data = w.module[op].clone();
        let OpData { name, operands, attributes, regions, .. } = &data;
        ensure!(
            regions.is_empty(),
            Unimplemented,
            "{name} has regions: run tf-region-control-flow-to-functional first"
        );
        let results = w.module.types(&data.results);
        let renamed = |w: &mut Writer, name: &str| {
            w.module[op].name = name.into();
            Ok(None)
        };
        let selected = |w: &mut Writer, convert, ty| match operands.split_first() {
            Some((&selector, rest)) => Ok([&w.op(convert, &[selector], [], [ty]), rest].concat()),
            None => bail!("it has nothing to select its branch"),
        };
        Ok(Some(match name.as_str() {
            tf_mlrt::TF_AWAIT => return renamed(w, tf_mlrt::AWAIT),
            tf_mlrt::TF_PROMISE => return renamed(w, tf_mlrt::PROMISE),
            tf_mlrt::TF_MAP_FN => return renamed(w, tf_mlrt::MAP_FN),
            tf_mlrt::TF_ASYNC_WHILE => return renamed(w, tf_mlrt::ASYNC_WHILE),
            "tf._TfrtSetResource" => return renamed(w, tf_mlrt::SET_RESOURCE),
            "tf._TfrtGetResource" => {
                let indices = attributes.get("indices").cloned().unwrap_or(Attribute::Unit);
                w.op(tf_mlrt::GET_RESOURCE, &[], [("indices", indices)], results)
            }
            Const::NAME => {
                let bytes = TensorProto::serialize(&Const::read(attributes)?.value)?;
                w.op(tf_mlrt::CONST_OP, &[], [("tensor_proto", Attribute::string(bytes))], results)
            }
            If::NAME | StatelessIf::NAME => {
                let (branches, operands) = (If::read(attributes)?, selected(w, tf_mlrt::PREDICATE, FLAG)?);
                let branches = [
                    ("a_true_fn", branches.then_branch.write()),
                    ("b_false_fn", branches.else_branch.write()),
                ];
                w.op(mlrt::COND, &operands, branches, results)
            }
            Case::NAME | StatelessCase::NAME => {
                let operands = selected(w, tf_mlrt::TENSOR_TO_INT32, Type::Scalar(DType::I32))?;
                w.op(mlrt::CASE, &operands, [("branches", Case::read(attributes)?.branches.write())], results)
            }
            While::NAME | StatelessWhile::NAME => self.lower_loop(w, operands, attributes)?,
            _ if ops::find(name).is_some_and(|def| matches!(def.behavior, Behavior::Call)) => {
                let Some(Symbol(callee)) = attributes.get("f").and_then(Symbol::read) else {
                    bail!("attribute f is missing")
                };
                w.call(&callee, operands, results)
            }
            _ if matches!(data.dialect(), "tf" | "ff") => {
                let key = attributes.get(OP_KEY).and_then(Attribute::as_int).unwrap_or_else(|| {
                    self.next_key = self.next_key.saturating_add(1);
                    self.next_key - 1
                });
                let node = Attribute::string(node_def::write(&data, key)?);
                let kernel = [("node_def", node), ("op_key", Attribute::Int(key, DType::I32))];
                self.kernels.push(kernel.clone());
                w.op(tf_mlrt::EXECUTE_OP, operands, kernel, results)
            }
            _ => return Ok(None),
        }))
    }

    /// The body of an `mlrt.while` also tells whether there is another trip.
    fn lower_loop(
        &mut self,
        w: &mut Writer,
        operands: &[Value],
        attributes: &Attributes,
    ) -> Result<Vec<Value>> {
        let While { cond: Symbol(condition), body: Symbol(body) } = While::read(attributes)?;
        let types = w.module.types(operands);
        let predicate =
            self.helper((condition.clone(), None), format!("{condition}/tf_mlrt_predicate"), |name| {
                w.function(name, types.clone(), |w, arguments| {
                    let tested = w.call(&condition, arguments, [tf_mlrt::TENSOR]);
                    w.op(tf_mlrt::PREDICATE, &tested, [], [FLAG])
                });
            });
        let trip = self.helper((condition, Some(body.clone())), format!("{body}/tf_mlrt_body"), |name| {
            w.function(name, types.clone(), |w, arguments| {
                let next = w.call(&body, arguments, types.clone());
                let again = w.call(&predicate, &next, [FLAG]);
                [next, again].concat()
            });
        });
        let operands = [&w.call(&predicate, operands, [FLAG]), operands].concat();
        Ok(w.op(
            mlrt::WHILE,
            &operands,
            [("body_fn", Attribute::Symbol(trip))],
            types.into_iter().chain([FLAG]),
        ))
    }

    fn helper(&mut self, key: (Name, Option<Name>), wanted: String, build: impl FnOnce(&str)) -> Name {
        if !self.helpers.contains_key(&key) {
            let name = self.symbols.fresh(&wanted);
            build(&name);
            self.helpers.insert(key.clone(), name);
        }
        self.helpers[&key].clone()
    }
}
