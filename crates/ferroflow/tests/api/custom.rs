//! Custom kernels that have state, or do not keep their word.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferroflow::{CustomKernel, CustomOp, Function, Model, Node, Options, PartialShape, Port, Result, Tensor};

const GRAPH: &str = r#"
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "op" op: "Mine" input: "x" input: "x" attr { key: "N" value { i: 2 } } }
    node { name: "y" op: "Identity" input: "x" input: "^op" }
"#;

/// Counts its calls, and gives `results`.
struct Mine {
    name: &'static str,
    results: Vec<Tensor>,
    calls: Arc<AtomicUsize>,
}

impl CustomOp for Mine {
    fn name(&self) -> &str {
        self.name
    }

    fn inputs(&self) -> Vec<Port> {
        vec![Port::repeated("xs", "N", "T")]
    }

    fn outputs(&self) -> Vec<Port> {
        vec![Port::one("y", "T")]
    }

    fn is_stateful(&self) -> bool {
        true
    }

    fn output_shapes(&self, _: &Node, inputs: &[PartialShape]) -> Option<Vec<PartialShape>> {
        Some(inputs[..1].to_vec())
    }

    fn prepare(&self, _: &Node) -> Result<CustomKernel> {
        let (results, calls) = (self.results.clone(), self.calls.clone());
        Ok(Box::new(move |inputs| {
            calls.fetch_add(inputs.len(), Ordering::Relaxed);
            Ok(results.clone())
        }))
    }
}

fn load(name: &'static str, results: Vec<Tensor>) -> Result<(Model, Function, Arc<AtomicUsize>)> {
    let (folder, calls, mut options) = (tempfile::tempdir().unwrap(), Arc::default(), Options::default());
    std::fs::write(folder.path().join("graph.pbtxt"), GRAPH).unwrap();
    options.custom_ops.push(Arc::new(Mine { name, results, calls: Arc::clone(&calls) }));
    let model = Model::load_with(folder.path().join("graph.pbtxt"), &options)?;
    Ok((model.clone(), model.function(&["x:0"], &["y:0"])?, calls))
}

fn vector(len: usize) -> Tensor {
    Tensor::new(&[len], &vec![1.0_f32; len]).unwrap()
}

#[test]
fn a_stateful_op_runs_although_nothing_reads_it() {
    let (model, function, calls) = load("Mine", vec![vector(3)]).unwrap();
    (0..2).for_each(|_| assert_eq!(function.call(&[vector(3)]).unwrap(), [vector(3)]));
    assert_eq!(calls.load(Ordering::Relaxed), 4);
    assert!(!function.is_read_only());
    let folder = tempfile::tempdir().unwrap();
    let error = model.compile(&model.interface().unwrap().0, folder.path().join("model.ffb")).unwrap_err();
    assert!(error.message().contains("foreign kernels for \"Mine\""), "{error}");
}

#[test]
fn what_differs_from_the_declaration_is_refused() {
    for (name, results, cause) in [
        ("Mine", vec![], "gave (), not (float32)"),
        ("Mine", vec![Tensor::scalar(1)], "gave (int32), not (float32)"),
        ("Mine", vec![vector(2)], "against the op's own shape function"),
        ("AddN", vec![], "one of Ferroflow's ops"),
    ] {
        let error = load(name, results).and_then(|(_, function, _)| function.call(&[vector(3)])).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}
