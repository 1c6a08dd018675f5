use super::*;

/// A batch waits until it is full.
fn server(scratch: &Scratch, rows: usize, more: &str, flags: &str) -> Server {
    let text =
        format!("max_batch_size {{ value: {rows} }} batch_timeout_micros {{ value: 20000000 }} {more}");
    Server::simple(&format!(
        "--enable_batching --batching_parameters_file={} {flags}",
        scratch.file("batching", text)
    ))
}

fn at_once<const N: usize>(server: &Server, signature: &str, instances: [Value; N]) -> [(u16, String); N] {
    let body = |instances| json!({ "signature_name": signature, "instances": instances }).to_string();
    instances
        .map(|instances| server.send("POST /v1/models/m:predict", "", body(instances).as_bytes()))
        .map(response)
}

fn predictions(text: &str) -> (u16, String) {
    (200, format!("{{\"predictions\":{text}}}\n"))
}

#[test]
fn requests_of_one_shape_run_together_and_get_their_own_rows() {
    let scratch = Scratch::new();
    let server = server(&scratch, 3, "", "");
    assert_eq!(
        at_once(&server, "", [json!([1]), json!([2.5, 1])]),
        [predictions("[3.0]"), predictions("[6.0,3.0]")]
    );
    let shapes = at_once(
        &server,
        "batch",
        [json!([[1]]), json!([[1, 2], [1, 2]]), json!([[1], [2]]), json!([[1, 2]])],
    );
    assert_eq!(shapes, ["[[3,1]]", "[[3,2],[3,2]]", "[[3,1],[3,1]]", "[[3,2]]"].map(predictions));

    assert_refusal(
        server.post("m:predict", r#"{"instances": [1, 2, 3, 4]}"#),
        400,
        "Task size 4 is larger than maximum input batch size 3",
    );
    assert_refusal(server.post("m:predict", r#"{"inputs": 1}"#), 400, "must have at least one dimension");
    let [total] = at_once(&server, "total", [json!([1, 2, 3])]);
    assert_refusal(total, 400, "Batched output tensor has 0 dimensions");
    // What writes is never batched, so it does not wait, and runs once.
    assert_eq!(
        [(); 2].map(|()| at_once(&server, "count", [json!([0])])),
        [[predictions("[1]")], [predictions("[2]")]]
    );
}

#[test]
fn a_bad_request_fails_alone() {
    let scratch = Scratch::new();
    let server = server(&scratch, 2, "", "--rest_api_timeout_in_ms=3000");
    let [bad, good] = at_once(&server, "mixed", [7, 1].map(|id| json!([{ "ids": id, "pairs": [1] }])));
    assert_refusal(bad, 400, "is not in [0, 3)");
    assert_refusal(good, 200, r#""looked_up":6"#);

    let [endless, good] = at_once(&server, "spin", [json!([-1]), json!([4])]);
    assert_eq!((endless.0, good), (504, predictions("[4.0]")));
}

#[test]
fn batches_are_padded_rounded_and_split() {
    let scratch = Scratch::new();
    let padding = server(&scratch, 2, "pad_variable_length_inputs: true", "");
    let [short, long] = at_once(
        &padding,
        "mixed",
        [json!([5]), json!([1, 1, 1])].map(|row| json!([{ "ids": 0, "pairs": row }])),
    );
    assert_refusal(short, 200, r#""sum":15.0"#);
    assert_refusal(long, 200, r#""sum":3.0"#);

    let text = "max_batch_size { value: 9 } max_execution_batch_size { value: 4 } allowed_batch_sizes: [2, 4]
        enable_large_batch_splitting { value: true } max_enqueued_batches { value: 2 }";
    let splitting = Server::simple(&format!(
        "--enable_batching --batching_parameters_file={}",
        scratch.file("split", text)
    ));
    assert_eq!(
        at_once(&splitting, "batch", [json!(vec![[0]; 5])]),
        [predictions("[[4,1],[4,1],[4,1],[4,1],[2,1]]")]
    );
    let [too_many] = at_once(&splitting, "batch", [json!(vec![[0]; 9])]);
    assert_refusal(too_many, 503, "queue to which this task was submitted is full");
}

#[test]
fn a_version_may_bring_its_own_parameters() {
    let scratch = Scratch::new();
    publish(&scratch, "m/1", 1);
    let server = Server::start(&format!(
        "{} --enable_batching --enable_per_model_batching_parameters",
        scratch.path("m")
    ));
    assert_eq!(server.answer("m:predict", r#"{"inputs": 1}"#)["outputs"], 3.0);
    scratch.file("m/2.draft/batching_params.pbtxt", "max_batch_size { value: 8 } allowed_batch_sizes: 8");
    publish(&scratch, "m/2", 2);
    eventually(|| server.answering("m") == Some(2));
    assert_eq!(at_once(&server, "batch", [json!([[0]])]), [predictions("[[8,1]]")]);
}
