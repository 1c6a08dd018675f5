//! Generated programs, on which a pass that recurses over ops or takes quadratic time would not finish.

use libtest_mimic::{Failed, Trial};
use tensor::Code;

use crate::compile;

const ALL_STRUCTURAL: &str =
    "tf-executor-graph-pruning,tf-executor-to-functional-conversion,inline,symbol-dce,cse,dce";

pub fn trials() -> [Trial; 4] {
    [
        Trial::test("large::long_chains", long_chains),
        Trial::test("large::call_limits", call_limits),
        Trial::test("large::inlined_nesting", inlined_nesting),
        Trial::test("large::many_switches", many_switches),
    ]
}

fn count(module: &ir::Module, name: &str) -> usize {
    let mut count = 0;
    module.walk(module.body(), &mut |op| count += usize::from(module[op].name == name));
    count
}

/// Two equal chains of calls that are fetched, and one that is not.
fn long_chains() -> Result<(), Failed> {
    const LENGTH: usize = 10_000;
    let link = |chain, n| {
        let call = format!("\"tf.LegacyCall\"(%{chain}{n}) {{f = @step}} : (i32) -> i32");
        format!("%{chain}{}:2 = tf_executor.island wraps {call}\n", n + 1)
    };
    let links: String = (0..LENGTH).flat_map(|n| ["a", "b", "c"].map(|chain| link(chain, n))).collect();
    let text = format!(
        "func.func private @step(%x: i32) -> i32 {{ %y = \"tf.Snapshot\"(%x) : (i32) -> i32 return %y : i32 }}
         func.func @f(%a0: i32, %c0: i32) -> (i32, i32) {{ %r:2 = tf_executor.graph {{
           %b0:2 = tf_executor.island {{ tf_executor.yield %a0 : i32 }}
           {links} tf_executor.fetch %a{LENGTH}, %b{LENGTH} : i32, i32
         }} return %r#0, %r#1 : i32, i32 }}"
    );
    assert_eq!(count(&compile(&text, "chains.mlir", ALL_STRUCTURAL)?, "tf.Snapshot"), LENGTH);
    Ok(())
}

/// `@f0` is public, and each function up to `@f{depth}` has `body`, in which `$` calls the next.
fn call_tower(depth: usize, body: &str) -> String {
    let function = |n| {
        let body = body.replace('$', &format!("func.call @f{}() : () -> ()", n + 1));
        format!("func.func {} @f{n}() {{ {body} return }}\n", if n == 0 { "" } else { "private" })
    };
    let last = format!("func.func private @f{depth}() {{ \"tf.NoOp\"() : () -> () return }}");
    (0..depth).map(function).chain([last]).collect()
}

fn assert_exhausted(text: &str, expected: &str) {
    let error = compile(text, "tower.mlir", "inline").unwrap_err();
    assert!(error.code() == Code::ResourceExhausted && error.message().contains(expected), "{error}");
}

fn call_limits() -> Result<(), Failed> {
    assert_eq!(count(&compile(&call_tower(200, "$"), "tower.mlir", "inline,symbol-dce")?, "tf.NoOp"), 1);
    assert_eq!(count(&compile(&call_tower(10, "$ $"), "tower.mlir", "inline,symbol-dce")?, "tf.NoOp"), 1024);
    assert_exhausted(&call_tower(201, "$"), "calls nest deeper than the limit of 200");
    assert_exhausted(&call_tower(5000, "$"), "calls nest deeper than the limit of 200");
    assert_exhausted(&call_tower(100, "$ $"), "more than the limit of 2000000 ops");
    Ok(())
}

fn inlined_nesting() -> Result<(), Failed> {
    let body = "\"my.scope\"() ({ $ }) : () -> ()";
    assert_eq!(count(&compile(&call_tower(127, body), "tower.mlir", "inline,symbol-dce")?, "my.scope"), 127);
    assert_exhausted(&call_tower(128, body), "nests regions deeper than the limit of 128");
    Ok(())
}

/// A chain of conditionals, each on the last one's result. Without their Merges they nest.
fn switches(count: usize, closing: &str) -> String {
    let link = |n: usize| {
        format!(
            "%t{n}:2 = tf_executor.island wraps \"tf.LogicalNot\"(%v{n}) : (tensor<i1>) -> tensor<i1>
             %s{n}:3 = tf_executor.Switch %v{n}, %t{n} : tensor<i1>
             %v{}:3 = tf_executor.Merge %s{n}#0, %s{n}#{closing} : tensor<i1>\n",
            n + 1
        )
    };
    format!(
        "func.func @f(%v0: tensor<i1>) -> tensor<i1> {{
           %r = tf_executor.graph {{ {} tf_executor.fetch %v{count} : tensor<i1> }} return %r : tensor<i1> }}",
        String::from_iter((0..count).map(link))
    )
}

fn many_switches() -> Result<(), Failed> {
    const PASS: &str = "tf-executor-control-flow-to-regions";
    assert_eq!(count(&compile(&switches(10_000, "1"), "chain.mlir", PASS)?, "tf.IfRegion"), 10_000);
    compile(&switches(120, "0"), "nest.mlir", PASS)?;
    let error = compile(&switches(121, "0"), "nest.mlir", PASS).unwrap_err();
    assert!(error.message().contains("nest deeper than the limit of 120"), "{error}");
    Ok(())
}
