use ferroflow_ir::{Attribute, Location, Module, OpData, Style};
use tensor::{C64, Tensor};

use crate::{PROGRAMS, assert_prints_a_fixed_point, read};

fn all_ops(module: &Module) -> Vec<&OpData> {
    let mut ops = Vec::new();
    module.walk(module.body(), &mut |op| ops.push(&module[op]));
    ops
}

#[test]
fn canonical_text_prints_unchanged() {
    for program in PROGRAMS {
        assert_eq!(read(program).unwrap().to_string(), program);
    }
}

#[test]
fn names_comments_and_line_ends_do_not_matter() {
    for program in PROGRAMS {
        let saved =
            format!("\u{feff}// é\n{program}// end").replace('%', "%my-$").replace('\n', "\t// }\"\r\n\r\n");
        assert_eq!(read(&saved).unwrap().to_string(), program);
    }
}

#[test]
fn the_generic_form_loses_nothing() {
    for program in PROGRAMS {
        let generic = read(program).unwrap().to_text(Style { generic: true, locations: true });
        assert!(generic.starts_with("\"builtin.module\"() ({") && !generic.contains(" return"), "{generic}");
        assert_eq!(read(&generic).unwrap().to_string(), program);
    }
}

#[test]
fn locations_are_read_back() {
    for program in PROGRAMS {
        let text = read(program).unwrap().to_string_with_locations();
        assert_eq!(read(&text).unwrap().to_string_with_locations(), text);
    }
}

#[test]
fn generic_forms_and_aliases_become_canonical() {
    let text = r#"
        !pair = tensor<2 x i32>
        #ones = dense<"0x01000000"> : !pair
        "builtin.module"() ({
          "func.func"() <{sym_name = "outside", sym_visibility = "private", function_type = () -> ()}> ({}) : () -> ()
          "func.func"() <{function_type = (!pair) -> !pair, sym_name = "f"}> ({
          ^entry(%x: !pair loc("x")):
            %a, %b:2 = "my.op"(%x#0) <{z = #ones}> {a = #my.box<#ones,
                [">", () -> !pair]>} : (!pair) -> (!my.type<{a}>, i32, !pair)
            tf_executor.graph { tf_executor.island {} }
            "func.return"(%b#1) : (!pair) -> ()
          }) : () -> ()
        }) {flag} : () -> ()"#;
    let expected = r#"module attributes {flag} {
  func.func private @outside()
  func.func @f(%arg0: tensor<2xi32>) -> tensor<2xi32> {
    %0:3 = "my.op"(%arg0) {a = #my.box<dense<1> : tensor<2xi32>, [">", () -> tensor<2xi32>]>, z = dense<1> : tensor<2xi32>} : (tensor<2xi32>) -> (!my.type<{a}>, i32, tensor<2xi32>)
    tf_executor.graph {
      %control = tf_executor.island {
        tf_executor.yield
      }
      tf_executor.fetch
    }
    return %0#2 : tensor<2xi32>
  }
}
"#;
    assert_eq!(read(text).unwrap().to_string(), expected);
}

#[test]
fn locations_name_nodes_or_else_the_text() {
    let text = r#"  "a.plain"() : () -> ()
        "a.named"() : () -> () loc("name")
        "a.placed"() : () -> () loc("model.py":3:4 to :9)
        "a.traced"() : () -> () loc(#traced)
        "a.fused"() : () -> () loc(fused<"why">["Mul:", "a", "b", fused["Neg:", "c:"]])
        "tf.Neg"() : () -> () loc("bare"("f.py":1:0))
        #traced = loc(fused["AddV2:", callsite("sum"("f.py":1:0) at callsite(#caller at unknown))])
        #caller = loc("g.py":2:0)"#;
    let place = |file: &str, line, column| Location::Text { file: file.into(), line, column };
    let node = |op: &str, name: &str| Location::Node { op: op.into(), name: name.into() };
    let expected = [
        place("test.mlir", 1, 3),
        place("test.mlir", 2, 9),
        place("model.py", 3, 4),
        node("AddV2", "sum"),
        Location::fuse(&[node("Mul", "a"), node("Mul", "b"), node("Neg", "c:")]),
        node("Neg", "bare"),
    ];
    let module = read(text).unwrap();
    let printed = module.to_string_with_locations();
    assert!(printed.contains(r#"-> () loc(fused["AddV2:", "sum"])"#), "{printed}");
    for module in [module, read(&printed).unwrap()] {
        assert_eq!(all_ops(&module).iter().map(|op| op.location.clone()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn reads_what_tensorflow_prints() {
    let module = read(include_str!("../printed_by_tensorflow.mlir")).unwrap();
    assert_prints_a_fixed_point(&module);
    let flags: Vec<_> = (0..110).map(|index| tensor::Bool::from(index % 3 == 0)).collect();
    let sevenths: Vec<_> = (0..110).map(|index| (f64::from(index) / 7.0) as f32).collect();
    let expected = [
        ("flags", Tensor::new(&[110], &flags)),
        ("sevenths", Tensor::new(&[110], &sevenths)),
        ("edges", Tensor::new(&[4], &[0.1, 1e-45, 16777216.0, f32::NEG_INFINITY])),
        ("words", Tensor::from_strings(&[2], ["a\"\n", "é"])),
        ("complex", Tensor::new(&[1], &[C64::new(1.0, 2.0)])),
    ];
    for (name, tensor) in expected {
        let location = Location::Node { op: "Const".into(), name: name.into() };
        let op = all_ops(&module).into_iter().find(|op| op.name == "tf.Const" && op.location == location);
        assert_eq!(op.unwrap().attributes.get("value"), Some(&Attribute::Dense(tensor.unwrap().into())));
    }
}
