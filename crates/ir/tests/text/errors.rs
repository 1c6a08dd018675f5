use ferroflow_ir::{Attributes, Location, MAX_NESTING, Module, OpData, Type};
use tensor::Code;

use crate::read;

/// Each case is a text and a part of its error, and `frame` puts the text in place of its `$`.
#[track_caller]
fn assert_refused(frame: &str, cases: &[(&str, &str)]) {
    let faults = cases.iter().filter_map(|(text, expected)| match read(&frame.replace('$', text)) {
        Err(error) if error.message().contains(expected) => None,
        Err(error) => Some(format!("{text}\n  expected: {expected}\n  got: {error}")),
        Ok(_) => Some(format!("{text}\n  was accepted")),
    });
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_syntax_error_points_into_its_line() {
    let error = read("func.func @f() {\r\n  \"a.b\"() : () -> tensor<2xfloat>\r\n}").unwrap_err();
    let expected =
        "test.mlir:2:28: expected a type\n  \"a.b\"() : () -> tensor<2xfloat>\n                           ^";
    assert_eq!((error.code(), error.message()), (Code::InvalidArgument, expected));

    let long = format!("\"a.b\"() {{a = \"{}\" b}}", "é".repeat(100_000));
    assert!(read(&long).unwrap_err().message().len() < 500);
}

#[test]
fn malformed_attributes() {
    assert_refused(
        "\"a.b\"() {x = $} : () -> ()",
        &[
            ("256 : i8", "not a value of i8"),
            ("-1 : ui32", "not a value of ui32"),
            ("1.5 : i32", "not a value of i32"),
            ("\"\\q\"", "1:15: unknown escape"),
            ("\"open", "does not end on its line"),
            ("1, x = 2", "1:17: the attribute \"x\" is given twice"),
            ("#missing", "the alias #missing is not defined"),
            ("#a.b<(]>", "unbalanced ']'"),
            ("dense<[1, 2]> : tensor<3xi32>", "has 2 items, but the type has 3"),
            ("dense<[[1], 2]> : tensor<2x1xi32>", "expected '['"),
            ("dense<1> : tensor<?xi32>", "needs a static shape"),
            ("dense<> : tensor<2xi32>", "expected a number"),
            ("dense<\"0x0102\"> : tensor<3xi8>", "needs 3 int8 values, but the data holds 2"),
            ("dense<\"0x1\"> : tensor<3xi8>", "pairs of hex digits"),
            ("dense<\"0x010101\"> : tensor<2xi1>", "2 booleans take 1 bytes"),
            ("tensor<99999999999999999999xi8>", "too large"),
        ],
    );
}

#[test]
fn malformed_functions() {
    assert_refused(
        "func.func private @g(i32) -> i32\nfunc.func @f(%a: i32) -> i32 {\n$\n}",
        &[
            ("return %b : i32", "3:8: %b is not defined"),
            ("return %a#1 : i32", "%a has only 1 results"),
            ("return %a : f32", "this value is i32, but is used as f32"),
            ("return %a, %a : i32", "has 2 operands, but types for 1"),
            ("%a = \"a.b\"() : () -> i32", "%a is defined twice"),
            ("%b:2 = \"a.b\"() : () -> i32", "has 1 results, but 2 are named"),
            ("\"a.b\"() ({ %b = \"a.c\"() : () -> i32 }) : () -> () return %b : i32", "%b is not defined"),
            ("tf.Neg %a", "tf.Neg has no custom syntax"),
            ("return %a : i32 ^next: return", "only one block"),
            ("", "test.mlir:2:1: func.func @f must end in a return"),
            ("\"tf.NoOp\"() : () -> ()", "must end in a return"),
            ("return", "test.mlir:3:1: func.return has 0 values, but the function's type has 1"),
            (
                "%b = \"a.b\"() : () -> f32 return %b : f32",
                "has f32 as value 0, but the function's type has i32",
            ),
            ("return %a : i32 return %a : i32", "must be the last op"),
            ("\"a.b\"() ({ return }) : () -> ()", "must stand directly in a func.func"),
            ("func.func @h() -> i32 { return %a : i32 }", "from outside its function"),
            (
                "call @h() : () -> () loc(fused[\"Call:\", \"c\"])",
                "Call \"c\": func.call calls @h, but there is no",
            ),
            ("call @g(%a) : (i32) -> f32", "has f32 as result 0"),
            ("\"tf.PartitionedCall\"() {f = @h} : () -> ()", "no such function"),
        ],
    );
    assert_refused(
        "$",
        &[
            ("func.func @f()", "must be private"),
            ("func.func private @f() func.func private @f()", "defines @f again, after test.mlir:1:1"),
            ("func.func @f() {", "expected an op or '}', but the file ends"),
            ("#a = 1 #a = 2", "defined twice"),
        ],
    );
}

#[test]
fn malformed_graphs() {
    let frame = "func.func @f(%a: tensor<2xf32>, %p: tensor<i1>) { tf_executor.graph {
        %c = tf_executor.ControlTrigger {}\n$\n} return }";
    let source = "%s:3 = tf_executor.NextIteration.Source : tensor<*xf32>";
    let enter =
        |to| format!("tf_executor.Enter %a frame \"\" : (tensor<2xf32>) -> ({to}, !tf_executor.control)");
    assert_refused(
        frame,
        &[
            ("\"tf.NoOp\"() : () -> ()", "cannot hold tf.NoOp (test.mlir:3:1) outside an island"),
            ("tf_executor.graph {}", "cannot hold tf_executor.graph"),
            ("tf_executor.yield", "must stand directly in a tf_executor.island"),
            ("tf_executor.island { tf_executor.island {} }", "must stand directly in a tf_executor.graph"),
            ("tf_executor.fetch %c, %p : !tf_executor.control, tensor<i1>", "data operand after a control"),
            ("tf_executor.island { tf_executor.yield %c : !tf_executor.control }", "the island has 0"),
            ("tf_executor.Switch %a : tensor<2xf32>", "has 1 operands, but types for 2"),
            (
                "tf_executor.Switch %a, %p : (tensor<2xf32>, tensor<i1>) -> !tf_executor.control",
                "needs 3 results",
            ),
            ("tf_executor.LoopCond %a : tensor<2xf32>", "needs a tensor of i1"),
            ("tf_executor._SwitchN %a, %p of 0 : tensor<2xf32>", "at least one output"),
            (&enter("tensor<3xf32>"), "cannot turn tensor<2xf32> into tensor<3xf32>"),
            (&enter("tensor<*xi32>"), "cannot turn"),
            (&enter("tensor<2x!tf_type.f32ref>"), "cannot turn"),
            (source, "needs one sink"),
            (&format!("{source} tf_executor.NextIteration.Sink[%s#1] %a : tensor<2xf32>"), "its source has"),
        ],
    );
}

#[test]
fn a_use_before_its_definition_is_found_in_a_built_module() {
    let mut module = Module::default();
    let (body, location) = (module.body(), Location::Node { op: "Neg".into(), name: "early".into() });
    let late = module.add_op(OpData { name: "a.late".into(), ..OpData::default() }, [Type::TOKEN]);
    module.append(body, OpData::new("tf.Neg", &module[late].results, Attributes::default(), location), []);
    module[body].ops.push(late);
    let error = ferroflow_ir::verify(&module).unwrap_err();
    assert_eq!(error.message(), "Neg \"early\": tf.Neg uses operand 0 where it is not defined");
}

#[test]
fn limits_are_enforced() {
    let attribute = |text: &str| format!("\"a.b\"() {{x = {text}}} : () -> ()");
    let doubling: String = (1..60).map(|n| format!("#a{n} = [#a{0}, #a{0}]\n", n - 1)).collect();
    let texts = [
        "\"a.b\"() ({".repeat(100_000),
        "tf_executor.island wraps \"a.b\"() ({".repeat(100_000),
        attribute(&"[".repeat(100_000)),
        attribute(&"(".repeat(100_000)),
        attribute(&"{a = ".repeat(100_000)),
        attribute(&"tensor<!tf_type.variant<".repeat(100_000)),
        attribute(&format!("tensor<{}f32>", "1x".repeat(255))),
        attribute("dense<1.0> : tensor<100000x100000xf32>"),
        attribute("dense<\"word\"> : tensor<1000000000x!tf_type.string>"),
        format!("\"a.b\"() : () -> () loc({}", "fused[".repeat(100_000)),
        format!("#a0 = \"{}\"\n{doubling}", "x".repeat(10_000)),
        "#a = #a.b<#a>".into(),
        "tf_executor._SwitchN of 1000000000 : i1".into(),
    ];
    for text in texts {
        let error = read(&text).unwrap_err();
        assert_eq!(error.code(), Code::ResourceExhausted, "{error}");
    }
    let levels = MAX_NESTING - 1;
    read(&("\"a.b\"() ({".repeat(levels) + &"}) : () -> ()".repeat(levels))).unwrap();
}
