//! Models that are exported at each stage and loaded again, and modules that other tools have written.

use std::fs;

use ferroflow::{Code, Model, Result, Stage, Tensor};
use tempfile::TempDir;

use crate::{call, load, refused, text};

/// Those that hold any model whole.
const STAGES: [Stage; 3] = [Stage::TfExecutor, Stage::Tf, Stage::Mlrt];

/// The model as it is loaded from the file that `export` writes, and that file's text.
fn reloaded(export: impl FnOnce(&std::path::Path) -> Result<()>) -> (Model, String) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("model.mlir");
    export(&file).unwrap();
    (Model::load(&file).unwrap(), fs::read_to_string(&file).unwrap())
}

fn module(text: &str) -> Model {
    reloaded(|file| fs::write(file, text).map_err(|cause| ferroflow::Error::io(file, cause))).0
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len()], values).unwrap()
}

#[test]
fn state_is_kept_and_goes_on_changing() {
    for stage in STAGES {
        let shop = load("state/shop");
        let calls = [
            ("increment", vec![]),
            ("deliver", vec![text("pear")]),
            ("move", vec![Tensor::scalar(1)]),
            ("append", vec![floats(&[2.0, 3.0])]),
            ("price", vec![text("plum")]),
            ("past", vec![]),
            ("total", vec![]),
        ];
        calls.iter().for_each(|(name, inputs)| drop(call(&shop, name, inputs).unwrap()));
        let (copy, _) = reloaded(|file| shop.export(stage, file));
        for (name, inputs) in calls.iter().cycle().take(2 * calls.len()) {
            let [theirs, ours] = [&shop, &copy].map(|model| model.signature(name).unwrap());
            assert_eq!(format!("{theirs:?}"), format!("{ours:?}"));
            assert_eq!(theirs.call(inputs).unwrap(), ours.call(inputs).unwrap(), "{name} at {stage}");
        }
    }
}

#[test]
fn references_and_assets_stand_alone() {
    let legacy = load("state/legacy");
    let chosen = ["derived", "table", "note", "bump"].map(|name| (name, legacy.signature(name).unwrap()));
    for stage in STAGES {
        let (copy, text) = reloaded(|file| legacy.export_functions(&chosen, stage, file));
        assert!(!text.contains("fixtures"), "{text}");
        for (name, _) in &chosen {
            assert_eq!(
                call(&legacy, name, &[]).unwrap(),
                call(&copy, name, &[]).unwrap(),
                "{name} at {stage}"
            );
        }
    }
}

#[test]
fn an_unsupported_op_leaves_no_file() {
    let folder = TempDir::new().unwrap();
    let outcome = load("state/legacy").export(Stage::Tf, folder.path().join("model.mlir"));
    refused(
        outcome,
        Code::Unimplemented,
        "signature \"foreign\": loading the model: these ops are not supported: PyFunc",
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn signatures_keep_their_names_shapes_and_defaults() {
    for name in ["interfaces/toolbox", "interfaces/composites", "formats/tf2"] {
        let original = load(name);
        let specs = |model: &Model| {
            let describe = |name| {
                let function = model.signature(name).unwrap();
                format!(
                    "{name} {function:?} {:?}",
                    Vec::from_iter(function.inputs().iter().map(|spec| &spec.default))
                )
            };
            Vec::from_iter(model.signature_names().map(describe))
        };
        // Each stage is made from the file of the one before.
        STAGES.into_iter().fold(original.clone(), |model, stage| {
            let (copy, _) = reloaded(|file| model.export(stage, file));
            assert_eq!(specs(&copy), specs(&original), "{name} at {stage}");
            copy
        });
    }
}

#[test]
fn variables_that_are_only_read_become_constants() {
    let shop = load("state/shop");
    let price = [("price", shop.signature("price").unwrap())];
    let (copy, text) = reloaded(|file| shop.export_functions(&price, Stage::Tf, file));
    assert!(
        !text.contains("VarHandleOp") && !text.contains("\"ff.") && !text.contains("tf_executor"),
        "{text}"
    );
    refused(copy.export(Stage::TfExecutor, "unwritten.mlir"), Code::FailedPrecondition, "at stage tf,");
    refused(
        copy.export_functions(&price, Stage::Tf, "unwritten.mlir"),
        Code::InvalidArgument,
        "another model",
    );
}

#[test]
fn declared_shapes_are_not_relied_on() {
    let model = module(
        r#"func.func @main(%x: tensor<2xf32>) -> tensor<1xi32> {
          %0 = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
          %1 = "tf.Shape"(%0) : (tensor<2xf32>) -> tensor<1xi32>
          return %1 : tensor<1xi32>
        }"#,
    );
    for stage in [Stage::Tf, Stage::Mlrt] {
        let (copy, _) = reloaded(|file| model.export(stage, file));
        assert_eq!(call(&copy, "main", &[floats(&[0.0; 3])]).unwrap(), Tensor::new(&[1], &[3]).unwrap());
    }
}

#[test]
fn a_plain_graph_is_cut_by_names() {
    let model = module(
        r#"func.func @main() {
          tf_executor.graph {
            %x, %c0 = tf_executor.island wraps "tf.Placeholder"() {shape = #tf_type.shape<?>} : () -> tensor<?xf32>
            %axis, %c1 = tf_executor.island wraps "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
            %half:2, %c2 = tf_executor.island(%c0) wraps "tf.Split"(%axis, %x) {device = ""}
              : (tensor<i32>, tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) loc(fused["Split:", "halves"])
            %y, %c3 = tf_executor.island wraps "tf.Sub"(%half#0, %half#1) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
            %c4 = tf_executor.island wraps "tf.Unheard"() : () -> ()
            tf_executor.fetch
          }
          return
        }"#,
    );
    assert_eq!((model.placeholders(), model.sinks()), (vec!["Placeholder:0".into()], vec!["Sub:0".into()]));
    let outputs =
        model.function(&["Placeholder"], &["Sub", "halves:1"]).unwrap().call(&[floats(&[5.0, 2.0])]);
    assert_eq!(outputs.unwrap(), [floats(&[3.0]), floats(&[2.0])]);
    let unfed = model.function(&["halves:0"], &["Sub"]).unwrap().call(&[floats(&[1.0])]);
    refused(unfed, Code::InvalidArgument, "not fed: [\"Placeholder\"]");
    refused(model.function(&["halfs"], &["Sub"]), Code::NotFound, "halves");
}

#[test]
fn bound_inputs_are_variables_and_files_that_need_leave() {
    let model = module(
        r#"module attributes {tf_saved_model.semantics} {
          "tf_saved_model.global_tensor"() {is_mutable, sym_name = "n", type = tensor<f32>, value = dense<1.0> : tensor<f32>} : () -> ()
          "tf_saved_model.asset"() {filename = "model.mlir", sym_name = "file"} : () -> ()
          func.func @f(%x: tensor<f32> {tf_saved_model.index_path = [0]},
                       %n: tensor<!tf_type.resource<tensor<f32>>> {tf_saved_model.bound_input = @n})
              -> (tensor<f32> {tf_saved_model.index_path = []}) attributes {tf_saved_model.exported_names = ["add"]} {
            "tf.AssignAddVariableOp"(%n, %x) : (tensor<!tf_type.resource<tensor<f32>>>, tensor<f32>) -> ()
            %0 = "tf.ReadVariableOp"(%n) : (tensor<!tf_type.resource<tensor<f32>>>) -> tensor<f32>
            return %0 : tensor<f32>
          }
          func.func @g(%path: tensor<!tf_type.string> {tf_saved_model.bound_input = @file})
              -> (tensor<!tf_type.string> {tf_saved_model.index_path = []}) attributes {tf_saved_model.exported_names = ["read"]} {
            %0 = "tf.ReadFile"(%path) : (tensor<!tf_type.string>) -> tensor<!tf_type.string>
            return %0 : tensor<!tf_type.string>
          }
        }"#,
    );
    for total in [3.0_f32, 5.0] {
        assert_eq!(call(&model, "add", &[Tensor::scalar(2.0_f32)]).unwrap(), Tensor::scalar(total));
    }
    refused(call(&model, "read", &[]), Code::PermissionDenied, "--allow-read");
}

#[test]
fn streams_and_load_time_values_of_mlrt_run() {
    let model = module(
        r#"func.func @_tfrt_resource_init() {
          %0 = tf_mlrt.executeop() {op_key = 0 : i32, node_def = "op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } } attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 10 } } }"} : () -> !tf_mlrt.tensor
          tf_mlrt.set_resource %0 {index = 0}
          return
        }
        func.func @stream(%x: !tf_mlrt.tensor, %first: !mlrt.promise, %second: !mlrt.promise) {
          %0 = tf_mlrt.async_executeop(%x) {op_key = 1 : i32, node_def = "op: 'Neg' attr { key: 'T' value { type: DT_FLOAT } }"} : (!tf_mlrt.tensor) -> !mlrt.future
          tf_mlrt.promise_future %first, %0
          %1 = tf_mlrt.get_resource {indices = [0]} : !tf_mlrt.tensor
          tf_mlrt.promise_return %second, %1
        }
        func.func @main(%x: !tf_mlrt.tensor) -> (!tf_mlrt.tensor, !tf_mlrt.tensor) {
          %p:2, %f:2 = "tf_mlrt.allocate_futures"() {num_futures = 2 : i32, resultSegmentSizes = array<i32: 2, 2>} : () -> (!mlrt.promise, !mlrt.promise, !mlrt.future, !mlrt.future)
          %handle = mlrt.async(%x, %p#0, %p#1) {callee = @stream} : (!tf_mlrt.tensor, !mlrt.promise, !mlrt.promise) -> !mlrt.async_handle
          %0:2 = tf_mlrt.await_all %f#0, %f#1 : !tf_mlrt.tensor, !tf_mlrt.tensor
          mlrt.await_handle %handle
          return %0#0, %0#1 : !tf_mlrt.tensor, !tf_mlrt.tensor
        }"#,
    );
    let outputs = model.default_signature().unwrap().call(&[floats(&[1.5])]).unwrap();
    assert_eq!(outputs, [floats(&[-1.5]), Tensor::scalar(10.0_f32)]);
}
