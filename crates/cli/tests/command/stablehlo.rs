//! StableHLO as a model, as a program that checks itself, and as what `export` writes.

use serde_json::json;

use crate::*;

const SUM: &str = r#"
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "axis" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
node { name: "y" op: "Sum" input: "x" input: "axis" attr { key: "T" value { type: DT_FLOAT } } }"#;

fn program(expected: &str) -> String {
    format!(
        "func.func @main() {{
           %0 = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
           %1 = stablehlo.multiply %0, %0 : tensor<2xf32>
           %2 = stablehlo.constant dense<{expected}> : tensor<2xf32>
           stablehlo.custom_call @check.expect_close(%1, %2) : (tensor<2xf32>, tensor<2xf32>) -> ()
           return
         }}"
    )
}

#[test]
fn exec_names_the_check_that_fails() {
    let scratch = Scratch::new();
    printed(&format!("exec {}", scratch.file("right.mlir", program("[1.0, 4.0]"))));
    let wrong = scratch.file("wrong.mlir", program("[1.0, 4.1]"));
    assert_refused(&format!("exec {wrong}"), &["check.expect_close", "wrong.mlir:5"]);
}

#[test]
fn an_unknown_custom_call_is_listed() {
    let scratch = Scratch::new();
    let file = scratch.file(
        "model.mlir",
        "func.func @main(%x: tensor<f32>) -> tensor<f32> {
           %0 = stablehlo.custom_call @frobnicate(%x) : (tensor<f32>) -> tensor<f32>
           return %0 : tensor<f32>
         }",
    );
    assert_refused(&format!("run {file} --input 1"), &["not supported", "frobnicate"]);
    assert_eq!(json(&format!("show {file}"))["signatures"][0]["unsupported"][0]["op"], "frobnicate");
}

#[test]
fn an_export_asks_for_the_shapes_and_constants_that_it_needs() {
    let scratch = Scratch::new();
    let (file, bundle) = (scratch.path("sum.mlir"), scratch.path("sum.ffb"));
    let export = format!("export {} --to stablehlo -o {file}", scratch.file("sum.pbtxt", SUM));
    assert_refused(&export, &["x:0", "--shape"]);
    assert_refused(&format!("{export} --shape x=?x2 --shape axis="), &["Sum", "--constant"]);
    assert!(!Path::new(&file).exists());

    let report = printed(&format!("{export} --shape x=?x2 --constant axis=1 --report"));
    assert_eq!(Vec::from_iter(report.split_whitespace()), ["1", "Sum", "through", "its", "expansion"]);
    printed(&format!("compile {file} -o {bundle}"));
    for model in [file, bundle] {
        assert_eq!(
            json(&format!("run {model} --input [[1,2],[3,4],[5,6]]")),
            json!({ "y:0": [3.0, 7.0, 11.0] })
        );
    }
}

#[test]
fn an_export_that_cannot_be_whole_lists_its_blockers_and_writes_nothing() {
    let scratch = Scratch::new();
    let file = scratch.file("model.mlir", "kept");
    assert_refused(&format!("export {COLOURS} --to stablehlo -o {file}"), &["cannot be lowered", "string"]);
    assert_eq!(fs::read(&file).unwrap(), b"kept");
}
