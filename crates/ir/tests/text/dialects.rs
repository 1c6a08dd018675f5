//! Each case damages a valid program in one place.

use crate::read;

/// Each case is a part of `program`, what replaces it, and a part of the error.
#[track_caller]
fn assert_damage_is_found(program: &str, cases: &[(&str, &str, &str)]) {
    for (old, new, expected) in cases {
        assert!(program.contains(old), "{old}");
        let error = read(&program.replacen(old, new, 1)).expect_err(new);
        assert!(error.message().contains(expected), "{new}: {error}");
    }
}

#[test]
fn constants_and_control_flow() {
    assert_damage_is_found(
        include_str!("../programs/tf.mlir"),
        &[
            ("dense<1> : tensor<i32>", "dense<1> : tensor<i8>", "holds tensor<i8>, but gives tensor<i32>"),
            ("then_branch = @same", "then_branch = @other", "calls @other, but there is no such function"),
            ("then_branch = @same", "then_branch = @setup", "@setup has tensor<!tf_type.string>"),
            ("[@same, @same]", "[]", "needs a branch"),
            ("cond = @same", "cond = @setup", "needs a condition with one result"),
            ("(%arg2) : (tensor<i32>) -> ()", "() : () -> ()", "has 1 results, but its body has 0"),
            ("[%2, %3] as", "[%2] as", "expected 2 values in each list"),
            ("tf_device.return %6 : tensor<i32>", "", "needs a tf_device.return"),
            ("sge,", "big,", "expected a predicate"),
        ],
    );
}

#[test]
fn saved_models() {
    assert_damage_is_found(
        include_str!("../programs/tf.mlir"),
        &[
            ("is_mutable, ", "", "needs a static shape"),
            ("type = tensor<?xf32>", "type = tensor<3xf32>", "but has the type tensor<3xf32>"),
            ("[\"serve\"]", "[\"setup\"]", "which is taken"),
            ("bound_input = @words", "bound_input = @weight", "binds @weight as tensor<!tf_type.string>"),
            ("index_path = [\"n\", 0]", "index_path = [1.5]", "strings and integers"),
            ("index_path = [\"n\", 0]", "indexpath = []", "cannot have the attribute"),
            (" {tf_saved_model.index_path = []}", "", "on each result"),
            ("private @same", "@same", "exported and public, or neither"),
            ("device = \"cpu\"", "next = @serve", "refers to @serve, which is exported"),
            (" attributes {tf_saved_model.semantics}", "", "its module needs tf_saved_model.semantics"),
        ],
    );
}

#[test]
fn streams_and_kernels() {
    assert_damage_is_found(
        include_str!("../programs/runtimes.mlir"),
        &[
            ("num_futures = 2 : i32", "num_futures = 3 : i32", "gives 2 futures"),
            ("num_futures = 2 : i32", "num_futures = 2", "needs a value of i32"),
            ("callee = @send", "callee = @trip", "has 2 arguments, but @trip has 1"),
            ("%futures#0, %futures#1", "%futures#0", "a result for each operand"),
            ("await_handle %0", "await_handle %2", "needs !mlrt.async_handle as operand 0"),
            ("promise_return %arg0, %arg1", "promise_return %arg0", "needs 2 operands, but has 1"),
            ("flow_in = 1", "flow_in = 2", "for each list"),
            ("cost(8) ", "", "expected 'cost'"),
            ("indices = [7]", "indices = []", "has 0 indices"),
        ],
    );
}

#[test]
fn an_error_shows_its_line_in_any_section_whatever_the_location_says() {
    let text =
        "#a = 1\n// -----\r\n#a = 2\nfunc.func @f(%n: i32) {\n  tf_mlrt.await %n loc(\"model.py\":9:9)\n}";
    let sections: Vec<_> = ferroflow_ir::read_sections(text, "two.mlir").collect();
    let [Ok(_), Err(error)] = &sections[..] else { panic!("{sections:?}") };
    let expected = "two.mlir:5:3: tf_mlrt.await needs !mlrt.future as operand 0, but has i32
  tf_mlrt.await %n loc(\"model.py\":9:9)
  ^";
    assert_eq!(error.message(), expected);
}
