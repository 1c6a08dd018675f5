//! Every op, declared once: operands, attributes, effects, and either an expansion into other ops or a shape
//! rule and a kernel.
//!
//! An op is one [`op!`] and one `impl` in a file under `families`, and a name in that file's `family!` list.
//! The lists feed two tables: [`find`] for the compiler, and [`bind`] for loading bytecode.

#[macro_use]
mod framework;
pub mod families;

use std::sync::LazyLock;

pub use framework::attribute::{AttributeValue, Symbol};
pub use framework::builder::{Builder, Mode, Target, Values};
pub use framework::definition::{Arg, AttributeDef, Behavior, Count, Declaration, Effects, OpDef};
pub use framework::dim::{Dim, Dims, Extent};
pub use framework::fact::{Contents, Fact};
pub use framework::operand::scalar;
use framework::primitive::KernelDef;
pub use framework::primitive::{Bind, Composite, Derived, Primitive, PrimitiveHooks, Work};
use hashbrown::HashMap;
use kernels::Isa;
use runtime::{Kernel, KernelSpec, Resources};
use tensor::{Result, Shape, Tensor, bail, ensure, error};

/// The declaration of the op of this name, such as `tf.AddV2`.
pub fn find(name: &str) -> Option<&'static OpDef> {
    static TABLE: LazyLock<HashMap<&str, &OpDef>> = LazyLock::new(|| all().map(|op| (op.name, op)).collect());
    TABLE.get(name).copied()
}

pub fn all() -> impl Iterator<Item = &'static OpDef> {
    families::OPS.iter().copied().flatten()
}

/// Runs a primitive on constants.
pub fn evaluate(
    def: &OpDef,
    attributes: &ir::Attributes,
    operands: &[Tensor],
    results: usize,
    target: Target,
) -> Result<Vec<Tensor>> {
    let Behavior::Primitive(hooks) = &def.behavior else { bail!(Internal, "{} has no kernel", def.name) };
    hooks.evaluate(attributes, operands, results, target)
}

/// Makes the kernel of an instruction. Nothing that this refers to needs the compiler.
pub fn bind(spec: &KernelSpec, isa: Isa, resources: &Resources) -> Result<Kernel> {
    (kernel(spec)?.bind)(&spec.attributes, &Bind { isa, operand_types: &spec.operand_types, resources })
}

/// What an instruction does on operands and results of these shapes, if its op tells.
pub fn work(spec: &KernelSpec, operands: &[Shape], results: &[Shape]) -> Option<Work> {
    (kernel(spec).ok()?.work)(&spec.attributes, operands, results)
}

/// As [`Primitive::derived`].
pub fn derived(spec: &KernelSpec) -> Result<Vec<(usize, Derived)>> {
    (kernel(spec)?.derived)(&spec.attributes)
}

/// Refuses an instruction from a file whose operands or results are not as many as its op declares.
pub fn check_counts(spec: &KernelSpec, results: usize) -> Result<()> {
    for (args, count) in kernel(spec)?.args.into_iter().zip([spec.operand_types.len(), results]) {
        let single = args.iter().filter(|arg| arg.count == Count::One).count();
        ensure!(
            count == single || count > single && single < args.len(),
            DataLoss,
            "{} cannot have {count} operands or results",
            spec.name
        );
    }
    Ok(())
}

fn kernel(spec: &KernelSpec) -> Result<&'static KernelDef> {
    let kernel =
        families::KERNELS.iter().copied().flatten().flatten().find(|kernel| kernel.name == spec.name);
    kernel.ok_or_else(|| error!(Unimplemented, "{} has no kernel", spec.name))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_op_is_declared_twice() {
        let mut seen = hashbrown::HashSet::new();
        let repeated: Vec<_> = super::all().map(|op| op.name).filter(|name| !seen.insert(*name)).collect();
        assert!(repeated.is_empty(), "{repeated:?}");
    }
}
