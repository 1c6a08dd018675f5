use std::fs::{self, File};

use crate::{assert_refused, command, printed};

const GRAPH: &str = r#"func.func @f(%x: tensor<f32>) -> tensor<f32> {
  %result = tf_executor.graph {
    %y, %a = tf_executor.island wraps "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32> loc(#y)
    %z, %b = tf_executor.island wraps "tf.Abs"(%x) : (tensor<f32>) -> tensor<f32>
    tf_executor.fetch %y : tensor<f32>
  }
  return %result : tensor<f32>
}
#y = loc(fused["Neg:", "y"])
"#;
const LOWERED: &str = r#"module {
  func.func @f(%arg0: tensor<f32>) -> tensor<f32> {
    %0 = "tf.Neg"(%arg0) : (tensor<f32>) -> tensor<f32>
    return %0 : tensor<f32>
  }
}
"#;
const PASSES: &str = "tf-executor-graph-pruning,tf-executor-to-functional-conversion";

/// Gives `check` the path of a file that holds `text`.
fn with_file(text: &str, check: impl FnOnce(&str)) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("in.mlir");
    fs::write(&path, text).unwrap();
    check(path.to_str().unwrap());
}

#[test]
fn passes_run_in_order_however_they_are_spelled() {
    let saved_on_windows = format!("\u{feff}{GRAPH}").replace('\n', "\r\n");
    with_file(&saved_on_windows, |path| {
        let nested = format!("'builtin.module(func.func({PASSES}), symbol-dce)'");
        for passes in [PASSES, &nested, &PASSES.replace(',', " --passes ")] {
            assert_eq!(printed(&format!("opt {path} --passes {passes}")), LOWERED);
        }
        assert_eq!(printed(&format!("opt {path} --passes {PASSES} -o {path}")), "");
        assert_eq!(fs::read_to_string(path).unwrap(), LOWERED);
    });
}

#[test]
fn each_stage_and_each_section_is_printed() {
    with_file(&format!("{GRAPH}// -----\n{GRAPH}"), |path| {
        let line = format!("opt - --split-input-file --print-after-all --passes {PASSES}");
        let output = command(&line).stdin(File::open(path).unwrap()).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), [LOWERED; 2].join("\n// -----\n"));
        let log = String::from_utf8(output.stderr).unwrap();
        assert_eq!([log.matches("IR Dump After").count(), log.matches("wraps").count()], [4, 2]);
    });
    with_file(GRAPH, |path| {
        let text = printed(&format!("opt {path} --generic --locations"));
        assert!(
            text.contains(r#""func.return"(%0)"#) && text.contains(r#"loc(fused["Neg:", "y"])"#),
            "{text}"
        );
    });
}

#[test]
fn the_passes_are_listed_and_suggested() {
    let list = printed("opt --list-passes");
    assert!(list.lines().any(|line| line.starts_with("symbol-dce ") && line.contains("private")), "{list}");
    assert_refused("opt - --passes graph-prunning", &["no pass", "\"tf-executor-graph-pruning\""]);
    assert_refused("opt - --passes 'func.func(cse'", &["lack a ')'"]);
    assert_refused("opt - --passes 'cse{deep=1}'", &["no options"]);
    assert_refused("opt missing.mlir", &["missing.mlir"]);
}

#[test]
fn a_pass_that_refuses_shows_the_line_and_writes_nothing() {
    let node = "%z, %b = tf_executor.Exit %x : tensor<f32>";
    with_file(&GRAPH.replace("%z, %b = ", &format!("{node}\n")), |path| {
        let line = format!("opt {path} --passes tf-executor-to-functional-conversion -o {path}.out");
        assert_refused(&line, &["in.mlir:4:14: tf_executor.Exit", &format!("\n    {node}\n             ^")]);
        assert!(!fs::exists(format!("{path}.out")).unwrap());
    });
}

#[test]
fn a_call_stays_valid_when_a_pass_refines_its_operand() {
    let text = r#"func.func private @g(tensor<*xf32>)
        func.func @f(%x: tensor<2xf32>) {
          %y = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<*xf32>
          call @g(%y) : (tensor<*xf32>) -> ()
          return
        }"#;
    with_file(text, |path| {
        let output = printed(&format!("opt {path} --passes expand,infer-shapes"));
        assert!(output.contains(r#""tf.LegacyCall"(%0) <{f = @g}> : (tensor<2xf32>)"#), "{output}");
    });
}
