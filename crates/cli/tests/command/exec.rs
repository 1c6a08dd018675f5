//! Runs the TFRT programs in `tests/programs`. Their comments hold each line of the output after `// >`, and
//! a part of each error after `// !`.

use std::fs;

use tempfile::TempDir;

use crate::{assert_refused, command, printed, root};

const PROGRAMS: &str = "crates/cli/tests/programs";

fn check(path: &std::path::Path, text: &str) {
    let noted = |mark| Vec::from_iter(text.lines().filter_map(|line| line.trim().strip_prefix(mark)));
    let (lines, errors) = (noted("// > "), noted("// ! "));
    for threads in [1, 2] {
        let output = command(&format!("exec --threads {threads}")).arg(path).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let context = format!("{} on {threads} threads: {err}", path.display());
        assert_eq!(Vec::from_iter(out.lines()), lines, "{context}");
        assert_eq!(err.lines().count(), errors.len(), "{context}");
        assert!(err.lines().zip(&errors).all(|(line, part)| line.contains(part)), "{context}");
        assert_eq!(output.status.code(), Some(i32::from(!errors.is_empty())), "{context}");
    }
}

fn written(folder: &TempDir, text: &str) -> std::path::PathBuf {
    let path = folder.path().join("program.mlir");
    fs::write(&path, text).unwrap();
    path
}

#[test]
fn programs_print_what_their_comments_say() {
    for entry in fs::read_dir(root().join(PROGRAMS)).unwrap() {
        let path = entry.unwrap().path();
        check(&path, &fs::read_to_string(&path).unwrap());
    }
}

#[test]
fn a_program_runs_the_same_after_opt_and_with_windows_line_ends() {
    let folder = TempDir::new().unwrap();
    for name in ["flow", "once", "parallel", "tensors"] {
        let text = fs::read_to_string(root().join(format!("{PROGRAMS}/{name}.mlir"))).unwrap();
        check(&written(&folder, &printed(&format!("opt {PROGRAMS}/{name}.mlir"))), &text);
        check(&written(&folder, &format!("\u{feff}{}", text.replace('\n', "\r\n"))), &text);
    }
}

#[test]
fn the_init_function_runs_first_and_once() {
    let output = printed(&format!(
        "exec {PROGRAMS}/flow.mlir --functions branches,loops,recursion --init-function loops"
    ));
    let started = Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix("--- Running ")));
    assert_eq!(started, ["'loops':", "'branches':", "'recursion':"]);
}

#[test]
fn long_chains_of_calls_and_deep_loops_are_lowered() {
    let step = |index: usize| {
        format!(
            "func.func private @f{index}(%x: i32) -> i32 {{
               %one = tfrt.constant.i32 1
               %y = tfrt.add.i32 %x, %one
               %z = tfrt.call @f{}(%y) : (i32) -> i32
               tfrt.return %z : i32
             }}\n",
            index + 1
        )
    };
    let (open, close) =
        ("%n = tfrt.constant.i32 1\n%y = tfrt.repeat.i32 %n, %x : i32 {\n", "tfrt.return %y : i32\n}\n");
    let text = format!(
        "{}func.func private @f300(%x: i32) -> i32 {{ tfrt.return %x : i32 }}
         // > --- Running 'main':
         // > 'main' returned 307
         func.func @main() -> i32 {{
           %x = tfrt.constant.i32 7
           {}%y = tfrt.call @f0(%x) : (i32) -> i32\n{}",
        String::from_iter((0..300).map(step)),
        open.repeat(40),
        close.repeat(41),
    );
    check(&written(&TempDir::new().unwrap(), &text), &text);
}

#[test]
fn bad_programs_are_refused_before_anything_runs() {
    let cases = [
        (r#""tfrt.nonsense"(%x) : (i32) -> ()"#, "there is no kernel tfrt.nonsense"),
        (r#""tfrt.minus.i32"(%x) : (i32) -> i32"#, "takes 1 operands"),
        (r#""tfrt.minus.i32"(%x, %x) : (i32, i32) -> f32"#, "gives int32, not f32"),
        (r#""tfrt.minus.i64"(%x, %x) : (i32, i32) -> i64"#, "expected int64, got int32"),
        (r#""tfrt.minus.i32"(%x, %x) : (i32, i32) -> ()"#, "cannot have 0 results"),
        ("tfrt.call @missing() : () -> ()", "@missing"),
        ("tfrt.call @main(%x) : (i32) -> ()", "has 1 argument"),
        ("tfrt.case %x [] () : () -> ()", "needs a branch"),
        ("tfrt.add.i64 %x, %x", "needs i64 as operand 0"),
        ("tfrt.repeat.i32 %x { tfrt.return %x : i32 }", "%x is not defined"),
        ("tfrt.repeat.i32 %x, %x : i32 { tfrt.return }", "has 0 operands"),
        (r#"corert.const_string_tensor {shape = [1]}"#, "value"),
    ];
    let folder = TempDir::new().unwrap();
    for (op, cause) in cases {
        let text = format!("func.func @main() {{\n%x = tfrt.constant.i32 1\n{op}\ntfrt.return\n}}");
        assert_refused(&format!("exec {:?}", written(&folder, &text)), &["program.mlir:3:", cause]);
    }
    assert_refused(&format!("exec {:?}", written(&folder, "")), &["no public function"]);
    assert_refused(
        &format!("exec {PROGRAMS}/flow.mlir --functions loop"),
        &["no function \"loop\"", "\"loops\""],
    );
    assert_refused(&format!("exec {PROGRAMS}/flow.mlir --init-function start"), &["no function \"start\""]);
    assert_refused("exec missing.mlir", &["missing.mlir"]);
}
