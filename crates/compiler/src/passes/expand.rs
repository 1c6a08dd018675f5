//! `expand`: replaces each composite with the primitives that it stands for.

use ir::Module;
use ops::{Behavior, Mode};
use tensor::Result;

use super::{Context, rewrite};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    rewrite(module, cx, Mode::Verbatim, |b, op| {
        let data = &b.module()[op];
        let Some(def) = ops::find(&data.name) else { return Ok(None) };
        def.check_attributes(&data.attributes)?;
        if !matches!(def.behavior, Behavior::Composite(_) | Behavior::Primitive(_)) {
            return Ok(None);
        }
        let (attributes, operands) = (data.attributes.clone(), data.operands.clone());
        b.build(def, &attributes, &operands).map(Some)
    })
}
