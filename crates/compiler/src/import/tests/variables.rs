//! On the models of `tests/fixtures/make_formats.py`.

use std::path::{Path, PathBuf};

use formats::{Encoding, Graph, SavedModel, predict};
use tensor::Tensor;

use super::{cut, node, refused};
use crate::import::{self, Variables};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/formats").join(name)
}

#[test]
fn tf1_variables_are_as_tensorflow_loads_them() {
    for name in ["tf1", "tf1_text"] {
        let variables = Variables::of(&SavedModel::open(&fixture(name), None).unwrap()).unwrap();
        let loaded = std::fs::read(fixture(&format!("{name}.variables.pb"))).unwrap();
        let loaded = predict::decode_request(loaded).unwrap().inputs;
        assert_eq!(loaded.len(), 5);
        for (name, value) in loaded {
            assert_eq!(variables.describe("", &name).unwrap(), (value.dtype(), value.shape().into()));
            assert_eq!(variables.read("", &name).unwrap(), value, "{name}");
        }
        refused(variables.read("", "steps"), "variable \"steps\" is written by AssignAdd");
        refused(variables.read("", "unset"), "variable \"unset\" has no value");
        refused(variables.read("other", "bias"), "in container \"other\" has no value");
    }
}

#[test]
fn tf2_variables_are_followed_through_functions() {
    let mut model = SavedModel::open(&fixture("tf2"), None).unwrap();
    let Encoding::Dense(output) = &model.signatures["serving_default"].outputs[0].encoding else {
        panic!("dense")
    };
    let names = import::variables(&model.graph, &cut(&[], &[output])).unwrap();
    let variables = Variables::of(&model).unwrap();
    let values = Vec::from_iter(names.iter().map(|name| variables.read("", &name.shared_name).unwrap()));
    assert_eq!(values.len(), 2);
    for saved in [[1.0_f32, 2.0], [3.0, 4.0]] {
        assert!(values.contains(&Tensor::new(&[2], &saved).unwrap()));
    }
    let path = Tensor::from_strings(&[], [fixture("tf2/assets/words.txt").to_str().unwrap()]).unwrap();
    assert_eq!(variables.read("", "Variable").unwrap(), path);

    model.folder = fixture("absent");
    refused(Variables::of(&model).unwrap().read("", "w"), "the checkpoint's index is missing");
}

#[test]
fn only_a_certain_constant_is_taken_from_the_init_op() {
    let float = ("dtype", "type: DT_FLOAT");
    let constant = |name| {
        node(
            name,
            "Const",
            &[],
            &[float, ("value", &format!("tensor {{ dtype: DT_FLOAT float_val: {name} }}"))],
        )
    };
    let assign = |name, inputs| node(name, "AssignVariableOp", inputs, &[]);
    let read = |nodes: &[String]| {
        let common = node("v", "VarHandleOp", &[], &[float]) + &constant("1") + &constant("2");
        let mut model = SavedModel::open(&fixture("tf2"), None).unwrap();
        (model.saver, model.assets, model.init_op) = (None, Vec::new(), Some("init".into()));
        model.graph = Graph::parse(&(common + &nodes.concat())).unwrap();
        Variables::of(&model).unwrap().read("", "v")
    };
    assert_eq!(read(&[assign("init", &["v", "2"])]).unwrap(), Tensor::scalar(2.0_f32));
    refused(read(&[assign("first", &["v", "1"]), assign("init", &["v", "2", "^first"])]), "is written by");
    refused(
        read(&[node("if", "Switch", &["1", "1"], &[]), assign("init", &["v", "2", "^if"])]),
        "is written by",
    );
    refused(read(&[node("n", "Neg", &["1"], &[]), assign("init", &["v", "n"])]), "is written by");
    refused(read(&[node("init", "Unheard", &["v"], &[])]), "is written by Unheard \"init\"");
}
