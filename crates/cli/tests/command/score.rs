use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::{COLOURS, Scratch, assert_close, assert_refused, command, printed, recorded, root};

const CLEAN: &str = "id,rgb_0,rgb_1,rgb_2\n007,255,140,0\n008,10,40,200\n009,250,250,245\n010,200.0,90,20\n";

fn lines(path: &str) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn scored(model: &str, name: &str, bytes: impl AsRef<[u8]>, flags: &str) -> Vec<Value> {
    let scratch = Scratch::new();
    let (input, output) = (scratch.file(name, bytes), scratch.path("out.jsonl"));
    printed(&format!("score {model} -i {input} -o {output} {flags}"));
    lines(&output)
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[track_caller]
fn assert_colours(rows: &[Value]) {
    let got = json!({"colour": column(rows, "colour"), "confidence": column(rows, "confidence")});
    assert_close(&got, &recorded("colours").1);
}

#[test]
fn csv_as_people_save_it_gets_tensorflows_scores() {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(CLEAN.as_bytes()).unwrap();
    let texts = [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ", "),
        CLEAN.replace("rgb_", " RGB ").replace("id", "Id"),
        CLEAN.replace('\n', "\n\n,,,\n"),
        format!("Colours, as of May\n\n{}", CLEAN.trim_end()),
        CLEAN.replace("rgb_0,rgb_1,rgb_2", "red,green,blue"),
    ];
    let utf16 = [0xfeff].into_iter().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, packed.finish().unwrap()]) {
        let rows = scored(COLOURS, "in.csv", bytes, "--keep id");
        assert_colours(&rows);
        assert_eq!(column(&rows, "id"), json!(["007", "008", "009", "010"]));
    }
}

#[test]
fn json_lines_and_parquet_get_them_too() {
    let (scratch, inputs) = (Scratch::new(), recorded("colours").0);
    let text = String::from_iter(
        inputs["rgb"]
            .as_array()
            .unwrap()
            .iter()
            .map(|rgb| format!("{{\"RGB\": {rgb}, \"age\": NaN, \"note\": \"NaN\"}}\r\n\r\n")),
    );
    assert_colours(&scored(COLOURS, "in.jsonl", &text, ""));
    let (input, between) = (scratch.file("in.csv", CLEAN), scratch.path("between.parquet"));
    printed(&format!("score {COLOURS} -i {input} -o {between} --keep rgb_2,rgb_0,rgb_1"));
    assert_colours(&scored(COLOURS, "in.parquet", fs::read(between).unwrap(), ""));
}

#[test]
fn columns_become_examples_where_the_model_parses_those() {
    let answers: Value =
        serde_json::from_slice(&fs::read(root().join("tests/fixtures/serving/answers.json")).unwrap())
            .unwrap();
    for (name, text) in [
        ("in.csv", "x,name,ids\n1.5,a,\"[-1, 300]\"\n0.25,both,1\n"),
        (
            "in.jsonl",
            "{\"x\": 1.5, \"name\": \"a\", \"ids\": [-1, 300]}\n{\"x\": 0.25, \"name\": \"both\", \"ids\": [1]}",
        ),
    ] {
        let rows = scored("tests/fixtures/serving/1 --signature classify", name, text, "");
        assert_close(
            &json!({"classes": column(&rows, "classes"), "scores": column(&rows, "scores")}),
            &answers["1"]["classify"],
        );
    }
}

#[test]
fn many_chunks_keep_their_order_and_the_numbers_of_bad_rows() {
    let row = |id| format!("\"{id}\n\",{},1,2\n", if id % 50_000 == 49_999 { "x" } else { "0" });
    let (scratch, text) = (Scratch::new(), String::from_iter((0..150_000).map(row)));
    let rows = scored(
        COLOURS,
        "in.csv",
        format!("id,r,g,b\n{text}"),
        &format!("--keep id --threads 3 --bad-rows {}", scratch.path("bad")),
    );
    let good = (0..150_000).filter(|id| id % 50_000 != 49_999).map(|id| format!("{id}\n"));
    assert!(column(&rows, "id") == Value::from_iter(good));
    assert_eq!(column(&lines(&scratch.path("bad")), "row"), json!([100_000, 200_000, 300_000]));
}

#[test]
fn a_bad_row_names_its_place_and_leaves_the_old_output() {
    let scratch = Scratch::new();
    let output = scratch.file("out/scores.csv", "old");
    for (old, new, causes) in [
        ("40,200", "forty,200", ["in.csv, row 3", "rgb_1", "forty"]),
        ("40,200", ",200", ["in.csv, row 3", "rgb_1", "no value"]),
        ("40,200", "40", ["in.csv, row 3", "3 cells", "has 4"]),
        ("008", "\"008", ["in.csv, row 3", "quote", "not closed"]),
        (CLEAN, "id,r,g\n7,1,2\n", ["in.csv", "no column matches", "--columns"]),
    ] {
        let input = scratch.file("in.csv", CLEAN.replace(old, new));
        assert_refused(&format!("score {COLOURS} -i {input} -o {output} --keep id"), &causes);
        assert_eq!(fs::read_to_string(&output).unwrap(), "old");
        assert_eq!(fs::read_dir(scratch.path("out")).unwrap().count(), 1);
    }
    let input = scratch.file("in.csv", CLEAN);
    assert_refused(&format!("score {COLOURS} -i {input} -o {input}"), &["would be overwritten"]);
    assert_refused(
        &format!("score {COLOURS} -i {input} -o /dev/full --output-format csv"),
        &["/dev/full", "space"],
    );
}

#[test]
fn a_killed_job_leaves_no_output() {
    let scratch = Scratch::new();
    let line = format!("score {COLOURS} -i /dev/stdin --input-format csv -o {}", scratch.path("out.csv"));
    let mut child = command(&line).stdin(Stdio::piped()).spawn().unwrap();
    // More than it reads ahead, so some rows have been written.
    let text = format!("rgb_0,rgb_1,rgb_2,pad\n{}", format!("1,2,3,{}\n", "x".repeat(1000)).repeat(50_000));
    child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(!fs::exists(scratch.path("out.csv")).unwrap());
}

#[test]
fn kept_text_is_no_formula_in_a_spreadsheet() {
    let scratch = Scratch::new();
    let (input, output) =
        (scratch.file("in.csv", CLEAN.replace("008", "=1+1").replace("009", "-5")), scratch.path("out.csv"));
    printed(&format!("score {COLOURS} -i {input} -o {output} --keep id --fetch colour"));
    assert_eq!(
        fs::read_to_string(output).unwrap(),
        "id,colour\n007,orange\n'=1+1,blue\n-5,white\n010,brown\n"
    );
}
