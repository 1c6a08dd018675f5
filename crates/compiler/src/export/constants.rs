//! Writes a weight once, however many signatures use it.

use hashbrown::HashMap;
use ir::{Attribute, Attributes, Location, Module, Op, OpData};
use ops::families::graph::{Const, PartitionedCall};
use ops::{AttributeValue, Declaration, Symbol};
use tensor::Tensor;

use crate::edit::{append_constant, ops_in};
use crate::passes::outline::Symbols;

/// A smaller constant takes little more text than a call.
const MIN_SHARED_BYTES: usize = 1024;

/// Moves each large constant that several ops hold into a function, which those then call.
pub fn share(module: &mut Module) {
    // Weights that differ mostly do so at once, so their first bytes serve as a key and the rest is not hashed.
    let (mut groups, mut by_head) = (Vec::<(Tensor, Vec<Op>)>::new(), HashMap::<_, Vec<usize>>::new());
    for op in ops_in(module, module.body()).into_iter().filter(|&op| module[op].name == Const::NAME) {
        let value = module[op].attributes.get("value").and_then(Tensor::read);
        let Some(value) =
            value.filter(|value| value.dtype().is_plain() && value.bytes().len() >= MIN_SHARED_BYTES)
        else {
            continue;
        };
        let alike = by_head.entry((value.len(), value.bytes()[..MIN_SHARED_BYTES].to_vec())).or_default();
        match alike.iter().find(|&&group| groups[group].0 == value) {
            Some(&group) => groups[group].1.push(op),
            None => {
                alike.push(groups.len());
                groups.push((value, vec![op]));
            }
        }
    }
    let mut symbols = Symbols::of(module);
    for (value, ops) in groups.into_iter().filter(|(_, ops)| ops.len() > 1) {
        let symbol = symbols.fresh("constant");
        let body = module.add_block([]);
        let constant = append_constant(module, body, value, &module[ops[0]].location.clone());
        module.append(
            body,
            OpData::new(Module::RETURN, &[constant], Attributes::default(), Location::Unknown),
            [],
        );
        let function = module.add_function(&symbol, body);
        module[function].attributes.set("sym_visibility", Attribute::string("private"));
        for op in ops {
            let call = PartitionedCall { f: Symbol(symbol.clone()) };
            (module[op].name, module[op].attributes) = (PartitionedCall::NAME.into(), call.write());
        }
    }
}
