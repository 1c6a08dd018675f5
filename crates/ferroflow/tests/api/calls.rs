use ferroflow::{Code, DType, Model, Tensor};

use crate::{load, refused};

#[test]
fn eight_threads_get_the_answer_of_one() {
    let wide = load("interfaces/toolbox").signature("wide").unwrap();
    let inputs = Vec::from_iter((0..8).map(|seed| {
        let values = Vec::from_iter((0..4 * (20 + seed)).map(|index| (index % 13) as f32 / 8.0));
        Tensor::new(&[20 + seed, 4], &values).unwrap()
    }));
    let together = std::thread::scope(|scope| {
        let calls = Vec::from_iter(inputs.iter().map(|x| scope.spawn(|| wide.call(std::slice::from_ref(x)))));
        Vec::from_iter(calls.into_iter().map(|call| call.join().unwrap().unwrap()))
    });
    for (x, y) in inputs.into_iter().zip(together) {
        assert_eq!(wide.call(&[x]).unwrap(), y);
    }
}

#[test]
fn more_ranks_than_there_are_plans_all_work() {
    let double = load("interfaces/double.pbtxt").function(&["x:0"], &["y:0"]).unwrap();
    for rank in (0..12).chain(0..12) {
        let shape = vec![1; rank];
        let outputs = double.call(&[Tensor::new(&shape, &[1.5_f32]).unwrap()]).unwrap();
        assert_eq!(outputs, [Tensor::new(&shape, &[3.0_f32]).unwrap()]);
    }
}

#[test]
fn quantized_tensors_cross_the_border_as_plain_integers() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("echo.pbtxt");
    let graph = r#"node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_QUINT8 } } }"#;
    std::fs::write(&path, graph).unwrap();
    let echo = Model::load(path).unwrap().function(&["x:0"], &["x:0"]).unwrap();
    let plain = [Tensor::new(&[2], &[7_u8, 200]).unwrap()];
    assert_eq!(echo.call(&plain).unwrap(), plain);
    assert_eq!(echo.call(&[Tensor::from_bytes(DType::QU8, &[2], &[7, 200]).unwrap()]).unwrap(), plain);
    refused(echo.call(&[Tensor::scalar(1.0_f32)]), Code::InvalidArgument, "quint8");
}
