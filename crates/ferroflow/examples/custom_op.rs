//! Gives a graph the kernel of an op that Ferroflow lacks: `cargo run --example custom_op`.

use std::sync::Arc;

use ferroflow::{CustomKernel, CustomOp, Model, Node, Options, PartialShape, Port, Result, Tensor};

/// Keeps the first `keep` elements, and zeroes the others.
struct ZeroOut;

impl CustomOp for ZeroOut {
    fn name(&self) -> &str {
        "ZeroOut"
    }

    fn inputs(&self) -> Vec<Port> {
        vec![Port::one("to_zero", "int32")]
    }

    fn outputs(&self) -> Vec<Port> {
        vec![Port::one("zeroed", "int32")]
    }

    fn output_shapes(&self, _: &Node, inputs: &[PartialShape]) -> Option<Vec<PartialShape>> {
        Some(inputs.to_vec())
    }

    fn prepare(&self, node: &Node) -> Result<CustomKernel> {
        let keep = node.int("keep")?.unwrap_or(1).max(0) as usize;
        Ok(Box::new(move |inputs| {
            let mut zeroed = inputs[0].duplicate()?;
            zeroed.values_mut::<i32>()?.iter_mut().skip(keep).for_each(|value| *value = 0);
            Ok(vec![zeroed])
        }))
    }
}

fn run() -> Result<Tensor> {
    let mut options = Options::default();
    options.custom_ops.push(Arc::new(ZeroOut));
    let model = Model::load_with(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/zero_out.pbtxt"), &options)?;
    Ok(model.function(&["x:0"], &["y:0"])?.call(&[Tensor::new(&[4], &[5, 6, 7, 8])?])?.remove(0))
}

fn main() -> Result<()> {
    run().map(|y| println!("{y:?}"))
}

#[test]
fn the_custom_op_runs_before_one_of_ours() {
    assert_eq!(run().unwrap().values::<i32>().unwrap(), [-5, -6, 0, 0]);
}
