use std::fs;

use ferroflow_formats::proto::attr_value::Value;
use ferroflow_formats::{Graph, ModelPath, SavedModel, locate};
use tensor::DType;

use crate::{copy, damaged, fixture, read, refused, scratch_copy};

#[test]
fn each_kind_of_saved_model_opens() {
    for name in ["tf1", "tf1_text", "tf2"] {
        let model = SavedModel::open(&fixture(name), None).unwrap();
        let has_node =
            |tensor: &str| model.graph.nodes.iter().any(|n| tensor.split(':').next() == Some(&n.name));
        assert_eq!(model.tags, ["serve"]);
        assert!(model.signatures.keys().all(|key| !key.starts_with("__")));
        let [input] = &model.signatures["serving_default"].inputs[..] else { panic!("one input") };
        assert_eq!((input.name.as_str(), input.dtype), ("x", Some(DType::F32)));
        assert_eq!(input.shape.dims().unwrap()[0], None);
        assert!(has_node(&input.tensor));
        let saver = model.saver.as_ref().unwrap();
        let names = [model.init_op.as_ref().unwrap(), &saver.restore_op, &saver.filename_tensor];
        assert!(names.iter().all(|name| has_node(name)) && has_node(&model.assets[0].tensor));
        assert_eq!(fs::read(model.scope.resolve(&model.assets[0].path).unwrap()).unwrap(), b"one\ntwo\n");
        assert!(model.checkpoint().unwrap().keys().len() >= 4);
    }
}

#[test]
fn tags_choose_a_meta_graph() {
    let open = |tags: &[&str]| {
        SavedModel::open(&fixture("tf1"), Some(&Vec::from_iter(tags.iter().map(|&t| t.into()))))
    };
    assert!(open(&["gpu", "train"]).unwrap().signatures.is_empty());
    assert_eq!(open(&["serve"]).unwrap().signatures["sparse"].inputs[0].name, "s.dense_shape");
    refused(open(&["train"]), r#"the tag sets are {"serve"}, {"gpu", "train"}"#);
    refused(open(&[]), "no MetaGraph has the tags {}");
}

#[test]
fn functions_are_found_by_name() {
    let graph = SavedModel::open(&fixture("tf2"), None).unwrap().graph;
    let call = graph.nodes.iter().find(|node| node.op == "StatefulPartitionedCall").unwrap();
    let Some(Value::Func(callee)) = call.attribute("f").unwrap() else { panic!("a function attribute") };
    assert_eq!(graph.function(&callee.name).unwrap().signature.as_ref().unwrap().input_arg.len(), 3);
    refused(graph.function("absent"), "no function \"absent\"");
}

#[test]
fn text_may_be_saved_in_any_way_and_have_unread_fields() {
    let plain = Graph::parse(r#"node { name: "a#{" op: "NoOp" attr { key: "n" value { i: -1 } } }"#).unwrap();
    let odd = "\u{feff}# it's {\r\nversion: -1; node: < device: 'c\\'}' \"pu\", name: 'a#{' op: 'NoOp'\r\n\
        experimental_type { args: [{ s: '}' }] } attr: [{ key: 'n', value { i: -1 } }] >\r\n\
        versions { bad_consumers: [1, 2] producer: 7 }";
    let odd = Graph::parse(odd).unwrap();
    assert_eq!((odd.nodes, odd.producer), (plain.nodes, 7));

    refused(Graph::parse("node {\n  device: ''\n  inptu: 'a'\n}"), "line 3: not a valid GraphDef");
    refused(Graph::parse("debug_info { files: 'a'"), "not a valid GraphDef");
    refused(Graph::parse(&format!("node {{ {}", "attr { value { func { ".repeat(50_000))), "nest more than");
}

#[test]
fn damaged_models_give_errors_with_the_path() {
    for (model, name, places) in [("tf2", "saved_model.pb", 300), ("tf1_text", "saved_model.pbtxt", 20)] {
        let (folder, whole) = (scratch_copy(model), read(&format!("{model}/{name}")));
        for bytes in damaged(&whole, places) {
            fs::write(folder.path().join(name), &bytes).unwrap();
            let result = SavedModel::open(folder.path(), None);
            if bytes.len() < whole.len() || result.is_err() {
                refused(result, name);
            }
        }
    }
}

#[test]
#[cfg(unix)]
fn links_lead_only_to_the_models_own_files() {
    let root = tempfile::tempdir().unwrap();
    let [blobs, model, other] = ["blobs", "model", "other"].map(|name| root.path().join(name));
    copy(&fixture("tf2"), &blobs);
    copy(&fixture("tf2"), &other);
    fs::create_dir(&model).unwrap();
    for (folder, name) in [(&blobs, "saved_model.pb"), (&blobs, "variables"), (&other, "assets")] {
        std::os::unix::fs::symlink(folder.join(name), model.join(name)).unwrap();
    }
    let opened = SavedModel::open(&model, None).unwrap();
    opened.checkpoint().unwrap();
    refused(opened.scope.resolve(&opened.assets[0].path), "PermissionDenied");
    fs::remove_file(model.join("variables")).unwrap();
    std::os::unix::fs::symlink(other.join("variables"), model.join("variables")).unwrap();
    refused(opened.checkpoint(), "PermissionDenied");
}

#[test]
fn paths_are_understood_or_answered() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    let files = ["m/9/saved_model.pb", "m/10/saved_model.pbtxt", "m/10/variables/variables.index", "m/11/x"];
    let others =
        ["hub/saved_model.pb", "hub/tfhub_module.pb", "k/a.KERAS", "c/a.index", "g/a.pb", "a.tar.gz"];
    for name in files.into_iter().chain(others) {
        fs::create_dir_all(at(name).parent().unwrap()).unwrap();
        fs::write(at(name), "").unwrap();
    }
    fs::write(at("weights"), b"\x89HDF\r\n").unwrap();
    assert_eq!(locate(&at("m")).unwrap(), ModelPath::SavedModel(at("m/10")));
    assert_eq!(locate(&at("m/9/saved_model.pb")).unwrap(), ModelPath::SavedModel(at("m/9")));
    assert_eq!(locate(&at("g/a.pb")).unwrap(), ModelPath::GraphDef(at("g/a.pb")));
    refused(Graph::read(&at("g/a.pb")), "a.pb: the file is empty");
    let answers = [
        ("absent", "NotFound"),
        ("", "there is one in"),
        ("m/10/variables", "there is one in"),
        ("m/10/variables/variables.index", "give the folder"),
        ("hub", "Hub module"),
        ("k", "Keras model"),
        ("weights", "Keras model"),
        ("c/a", "training checkpoint"),
        ("g", "is a GraphDef, give that file"),
        ("a.tar.gz", "unpack it"),
    ];
    answers.into_iter().for_each(|(name, words)| refused(locate(&at(name)), words));
}
