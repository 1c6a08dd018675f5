//! The passes that apply each primitive's own rules.

use ir::Module;
use ops::{Behavior, Mode};
use tensor::Result;

use super::{Context, rewrite};

/// `infer-shapes`: makes result types as precise as the shape rules can.
pub fn infer_shapes(module: &mut Module, cx: &Context) -> Result<()> {
    rewrite(module, cx, Mode::Verbatim, |_, _| Ok(None))
}

/// `fold-constants`: evaluates what depends only on constants and known sizes, and simplifies the rest.
///
/// One sweep is enough, since an op's operands are in their final form when it is reached.
pub fn fold_constants(module: &mut Module, cx: &Context) -> Result<()> {
    rewrite(module, cx, Mode::Simplify, |b, op| {
        let data = &b.module()[op];
        let def = ops::find(&data.name).filter(|def| matches!(def.behavior, Behavior::Primitive(_)));
        let Some(def) = def else { return Ok(None) };
        let (mut attributes, operands) = (data.attributes.clone(), data.operands.clone());
        cx.extensions
            .inspect(|extensions| _ = extensions.add_shapes(b, def.name, &operands, &mut attributes));
        b.build(def, &attributes, &operands).map(Some)
    })
}
