//! Sparse constants in MLIR text: `tfl-dense-to-sparse` writes them, and loading a module decodes them.

use formats::tflite::{Level, Sparsity};
use ir::{Attribute, Attributes, Module, Op, OpData};
use ops::families::graph::{Const, Identity};
use ops::{AttributeValue, Declaration};
use tensor::{DType, PartialShape, Result, Tensor, bail};

use crate::edit::{append_one, blocks_in_functions};
use crate::passes::Context;

const SPARSE_CONST: &str = "tfl.pseudo_sparse_const";
const DENSIFY: &str = "tfl.densify";
const MIN_ZEROS: f64 = 0.3;

fn spelled(Sparsity { traversal_order, block_map, levels }: &Sparsity) -> Attribute {
    let level = |level: &Level| match level {
        Level::Dense(size) => format!("<format = DENSE, dense_size = {size}, segments = [], indices = []>"),
        Level::Sparse { segments, indices } => {
            format!("<format = SPARSE_CSR, dense_size = 0, segments = {segments:?}, indices = {indices:?}>")
        }
    };
    let levels = Vec::from_iter(levels.iter().map(level)).join(", ");
    let fields =
        format!("traversal_order = {traversal_order:?}, block_map = {block_map:?}, dim_metadata = {levels}");
    Attribute::Opaque(format!("#tfl.sparsity_parameter<{fields}>").into())
}

fn parsed(attribute: &Attribute) -> Option<Sparsity> {
    let Attribute::Opaque(text) = attribute else { return None };
    let text = text.split_whitespace().collect::<String>();
    let list = |text: &str, key: &str| {
        let items = text.split_once(&format!("{key}=["))?.1.split_once(']')?.0;
        items.split_terminator(',').map(|item| item.parse().ok()).collect::<Option<Vec<_>>>()
    };
    let level = |text: &str| match text.split_once(",dense_size=")? {
        ("DENSE", rest) => rest.split_once(',')?.0.parse().ok().map(Level::Dense),
        ("SPARSE_CSR", rest) => {
            Some(Level::Sparse { segments: list(rest, "segments")?, indices: list(rest, "indices")? })
        }
        _ => None,
    };
    let levels = text.split("format=").skip(1).map(level).collect::<Option<_>>()?;
    Some(Sparsity {
        traversal_order: list(&text, "traversal_order")?,
        block_map: list(&text, "block_map")?,
        levels,
    })
}

/// Gives TensorFlow's name to an op that only holds weights or hands them on.
pub fn decode(module: &mut Module, op: Op) -> Result<()> {
    let (data, get) = (&module[op], |name| module[op].attributes.get(name));
    let (name, attributes) = match &*data.name {
        DENSIFY => (Identity::NAME, Attributes::default()),
        "tfl.pseudo_const" => (Const::NAME, data.attributes.clone()),
        SPARSE_CONST => {
            let shape = data
                .results
                .first()
                .and_then(|&result| module[result].ty.shape().and_then(PartialShape::to_shape));
            let (Some(sparsity), Some(values), Some(shape)) =
                (get("s_param").and_then(parsed), get("compressed_data").and_then(Tensor::read), shape)
            else {
                bail!("a sparse constant needs s_param, compressed_data and a known shape")
            };
            (Const::NAME, Const { value: sparsity.decode(&values, &shape)? }.write())
        }
        _ => return Ok(()),
    };
    (module[op].name, module[op].attributes) = (name.into(), attributes);
    Ok(())
}

/// The sparse form of weights with enough zeros, and whether it has blocks that their user can take.
fn encoded(weights: &Tensor, takes_blocks: bool) -> Result<Option<(Sparsity, Tensor, bool)>> {
    let (block, share) = match (weights.dtype(), weights.rank()) {
        _ if weights.is_empty() => return Ok(None),
        (DType::F32 | DType::F16, 2 | 4) => (4, 0.9),
        (DType::I8, 2 | 4) => (16, 0.8),
        _ => return Ok(None),
    };
    let zeros = |kept: &Tensor| 1.0 - kept.len() as f64 / weights.len() as f64;
    let (sparsity, kept) = Sparsity::encode(weights, 1)?;
    if zeros(&kept) < MIN_ZEROS {
        return Ok(None);
    }
    let fits = takes_blocks && weights.shape()[weights.rank() - 1].is_multiple_of(block);
    let in_blocks = fits.then(|| Sparsity::encode(weights, block)).transpose()?;
    Ok(Some(match in_blocks.filter(|(_, in_blocks)| zeros(in_blocks) > share * zeros(&kept)) {
        Some((sparsity, kept)) => (sparsity, kept, true),
        None => (sparsity, kept, false),
    }))
}

pub fn from_dense(module: &mut Module, _: &Context) -> Result<()> {
    for block in blocks_in_functions(module) {
        for op in std::mem::take(&mut module[block].ops) {
            let takes_blocks = matches!(&*module[op].name, "tfl.fully_connected" | "tf.MatMul");
            let is_convolution =
                matches!(&*module[op].name, "tfl.conv_2d" | "tfl.depthwise_conv_2d" | "tf.Conv2D");
            if (takes_blocks || is_convolution)
                && let Some(&weights) = module[op].operands.get(1)
                && let Some(constant) =
                    module.defining_op(weights).filter(|&constant| module[constant].operands.is_empty())
                && let Some(value) = module[constant].attributes.get("value").and_then(Tensor::read)
                && let Some((sparsity, kept, has_blocks)) = encoded(&value, takes_blocks)?
            {
                let (ty, location) = (module[weights].ty.clone(), module[constant].location.clone());
                // As upstream, `value` tells only the type.
                let zeros = Tensor::zeros(value.dtype(), value.shape())?.write();
                let attributes =
                    [("compressed_data", kept.write()), ("s_param", spelled(&sparsity)), ("value", zeros)];
                let data = OpData::new(SPARSE_CONST, &[], attributes.into_iter().collect(), location.clone());
                let sparse = append_one(module, block, data, ty.clone());
                let densify = OpData::new(DENSIFY, &[sparse], Attributes::default(), location);
                module[op].operands[1] =
                    if has_blocks { sparse } else { append_one(module, block, densify, ty) };
            }
            module[block].ops.push(op);
        }
        let used = hashbrown::HashSet::<_>::from_iter(
            crate::edit::ops_in(module, block).into_iter().flat_map(|op| module[op].operands.clone()),
        );
        let is_dead = |data: &OpData| {
            matches!(&*data.name, Const::NAME | "arith.constant" | "tfl.pseudo_const")
                && !data.results.iter().any(|result| used.contains(result))
        };
        module[block].ops = module[block].ops.iter().copied().filter(|&op| !is_dead(&module[op])).collect();
    }
    Ok(())
}
