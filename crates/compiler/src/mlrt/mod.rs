//! Between typed ops and MLRT's own form, in which a tensor has no type and an op is a NodeDef.

mod infer;
pub mod lower;
pub(crate) mod node_def;
pub mod raise;

use ir::{Attribute, Attributes, Block, Location, Module, Name, OpData, Type, Value};

/// Creates the kernels of a program.
const CREATE_KERNELS: &str = "_tfrt_fallback_init";
/// Computes the values that no request changes.
pub const SET_RESOURCES: &str = "_tfrt_resource_init";

/// Appends ops to a block, all with one location.
struct Writer<'m> {
    module: &'m mut Module,
    block: Block,
    location: Location,
}

impl Writer<'_> {
    fn op<const N: usize>(
        &mut self,
        name: &str,
        operands: &[Value],
        attributes: [(&str, Attribute); N],
        results: impl IntoIterator<Item = Type>,
    ) -> Vec<Value> {
        let data = OpData::new(name, operands, Attributes::from_iter(attributes), self.location.clone());
        let op = self.module.append(self.block, data, results);
        self.module[op].results.to_vec()
    }

    fn call(
        &mut self,
        callee: &Name,
        operands: &[Value],
        results: impl IntoIterator<Item = Type>,
    ) -> Vec<Value> {
        self.op(Module::CALL, operands, [("callee", Attribute::Symbol(callee.clone()))], results)
    }

    /// Adds a private function that returns what `body` makes of its arguments.
    fn function(
        &mut self,
        name: &str,
        arguments: Vec<Type>,
        body: impl FnOnce(&mut Writer, &[Value]) -> Vec<Value>,
    ) {
        let block = self.module.add_block(arguments);
        let arguments = self.module[block].arguments.clone();
        let mut inner = Writer { module: self.module, block, location: self.location.clone() };
        let results = body(&mut inner, &arguments);
        inner.op(Module::RETURN, &results, [], []);
        let function = self.module.add_function(name, block);
        self.module[function].attributes.set("sym_visibility", Attribute::string("private"));
    }
}
