use std::fmt::Debug;

use formats::Graph;
use tensor::{DType, PartialShape, Result};

use crate::import::{self, Cut, Feed};

fn node(name: &str, op: &str, inputs: &[&str], attributes: &[(&str, &str)]) -> String {
    let attributes =
        attributes.iter().map(|(key, value)| format!("attr {{ key: {key:?} value {{ {value} }} }}"));
    format!("node {{ name: {name:?} op: {op:?} input: {inputs:?} {} }}\n", String::from_iter(attributes))
}

fn placeholder(name: &str) -> String {
    node(name, "Placeholder", &[], &[("dtype", "type: DT_FLOAT"), ("shape", "shape {}")])
}

/// A library with a function that takes `a` and returns the output `y` of its node `n`, both floats.
fn function(name: &str, nodes: &str) -> String {
    format!(
        "library {{ function {{ signature {{ name: {name:?} input_arg {{ name: 'a' type: DT_FLOAT }}
            output_arg {{ name: 'y' type: DT_FLOAT }} }} {} ret {{ key: 'y' value: 'n:y:0' }} }} }}",
        nodes.replace("node {", "node_def {")
    )
}

/// Every feed is a float.
fn cut(feeds: &[&str], fetches: &[&str]) -> Cut {
    let feed =
        |&name: &&str| Feed { tensor: name.into(), dtype: DType::F32, shape: PartialShape::known(&[2]) };
    let fetches = fetches.iter().map(|&name| name.into()).collect();
    Cut { feeds: feeds.iter().map(feed).collect(), fetches, targets: Vec::new() }
}

fn imported(nodes: &[String], cut: &Cut) -> Result<String> {
    let module = import::graph(&Graph::parse(&nodes.concat()).unwrap(), cut)?;
    ir::verify(&module).unwrap();
    Ok(module.to_string())
}

#[track_caller]
fn refused<T: Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn a_graph_and_its_functions_become_islands() {
    let cut = Cut { targets: vec!["ready".into()], ..cut(&["x"], &["y:0", "x:0", "y"]) };
    let text = imported(&[include_str!("functions.pbtxt").into()], &cut).unwrap();
    assert_eq!(text, include_str!("functions.mlir"));
}

#[test]
fn a_feed_cuts_off_its_producer() {
    let nodes = [
        node("odd", "Unheard", &[], &[]),
        node("y", "Identity", &["odd:1", "^odd"], &[("T", "type: DT_FLOAT")]),
    ];
    let text = imported(&nodes, &cut(&["odd:1"], &["y"])).unwrap();
    assert!(text.contains(r#"island wraps "tf.Identity"(%arg0)"#), "{text}");
    let described = import::describe(&Graph::parse(&nodes.concat()).unwrap(), "odd:1").unwrap();
    assert_eq!(described, (Some(DType::F32), PartialShape::UNRANKED));
}

#[test]
fn depth_takes_no_stack() {
    let mut graph = Graph::parse(&(placeholder("0") + &node("", "Identity", &[], &[]))).unwrap();
    let link = graph.nodes.pop().unwrap();
    graph.nodes.extend((1..=100_000).rev().map(|index| formats::proto::NodeDef {
        name: index.to_string(),
        input: vec![(index - 1).to_string()],
        ..link.clone()
    }));
    let (module, mut identities) = (import::graph(&graph, &cut(&["0"], &["100000"])).unwrap(), 0);
    module.walk(module.body(), &mut |op| identities += usize::from(module[op].name == "tf.Identity"));
    assert_eq!(identities, 100_000);
}

#[test]
fn all_unsupported_ops_are_listed_at_once() {
    let nodes = [
        node("loop", "Unheard", &["back"], &[("body", "list { func { name: 'f' } }")]),
        node("back", "Unseen", &["loop"], &[]),
        function("f", &node("n", "Unheard", &["a"], &[])),
    ];
    refused(
        imported(&nodes, &cut(&[], &["loop"])),
        r#"Unimplemented: these ops are not supported: Unheard (2 nodes, such as "loop"), Unseen (node "back")"#,
    );
}

#[test]
fn wrong_cuts_are_refused() {
    let nodes =
        [placeholder("images"), placeholder("keep"), node("y", "IdentityN", &["images", "keep"], &[])];
    let import = |feeds, fetches| imported(&nodes, &cut(feeds, fetches));
    refused(import(&[], &["y"]), r#"not fed: ["images", "keep"]"#);
    refused(import(&["Image:0"], &["y"]), r#"no node "Image"; the nearest names are ["images"]"#);
    refused(import(&["keep", "keep:0"], &["y"]), "fed twice");
    refused(import(&["keep", "images"], &["y:2"]), "has 2 outputs, and none is 2");
    refused(import(&["keep:1"], &["keep:1"]), "has 1 outputs, and none is 1");
    refused(import(&[], &["y:first"]), "not a tensor's name");
    let mut integers = cut(&["keep"], &["keep"]);
    integers.feeds[0].dtype = DType::I32;
    refused(imported(&nodes, &integers), "is float32, but is fed int32");
}

#[test]
fn wrong_graphs_are_refused() {
    let call = |input| node("y", "f", input, &[]);
    let copy = |attributes| node("n", "DeepCopy", &["a"], attributes);
    let cases = [
        (
            node("y", "Identity", &["x"], &[("T", "type: DT_INT32")]),
            "Identity \"y\": operand input must be int32",
        ),
        (node("y", "Identity", &["x", "x"], &[]), "expected 1 operands, got 2"),
        (node("y", "Identity", &["x"], &[("T", "type: DT_INT4")]), "DT_INT4 is not supported"),
        (node("y", "Identity", &["gone"], &[]), "Identity \"y\": the graph has no node \"gone\""),
        (node("y", "Identity", &["x", "^y"], &[]), "a cycle through node \"y\""),
        (placeholder("x"), "two nodes are named \"x\""),
        (node("y", "PartitionedCall", &[], &[("f", "func { name: 'g' }")]), "no function \"g\""),
        (call(&[]) + &function("f", &copy(&[])), "the function takes (float32), not ()"),
        (call(&["x"]) + &function("f", &node("n", "f", &["a"], &[])), "function \"f\" calls itself"),
        (call(&["x"]) + &function("f", &node("n", "Identity", &["a"], &[])), "none is y:0"),
        (call(&["x"]) + &function("f", &copy(&[("T", "placeholder: 'U'")])), "polymorphic"),
    ];
    for (nodes, words) in cases {
        refused(imported(&[placeholder("x"), nodes], &cut(&["x"], &["y"])), words);
    }
}

#[test]
fn a_graph_describes_its_ends() {
    let nodes =
        [placeholder("x"), node("mid", "Identity", &["x"], &[]), node("y", "Identity", &["mid"], &[])];
    let mut graph = Graph::parse(&(nodes.concat() + &node("init", "NoOp", &["^mid"], &[]))).unwrap();
    assert_eq!(
        (import::placeholders(&graph), import::sinks(&graph)),
        (vec!["x:0".into()], vec!["y:0".into()])
    );
    assert_eq!(import::describe(&graph, "y").unwrap(), (Some(DType::F32), PartialShape::UNRANKED));
    assert_eq!(import::describe(&graph, "x").unwrap().1, PartialShape::UNRANKED);
    graph.producer = 22;
    assert_eq!(import::describe(&graph, "x").unwrap().1, PartialShape::known(&[]));
}

#[test]
fn any_line_may_be_missing_or_mistyped() {
    let (text, cut) = (include_str!("functions.pbtxt"), cut(&["x"], &["y"]));
    let shortened = text.lines().map(|line| text.replacen(line, "", 1));
    let mistyped = text.match_indices("\" ").map(|(end, _)| [&text[..end], ":1", &text[end..]].concat());
    let graphs = shortened.chain(mistyped).filter_map(|text| Graph::parse(&text).ok());
    let modules = Vec::from_iter(graphs.map(|graph| import::graph(&graph, &cut)));
    assert!(modules.iter().filter(|module| module.is_err()).count() > 40);
    // A node may now break the rules of its own op, but the structure around it must be whole.
    for error in modules.iter().flatten().filter_map(|module| ir::verify(module).err()) {
        let is_own_fault = error.message().contains("\": tf.") && !error.message().contains("defined");
        assert!(is_own_fault, "{error}");
    }
}
