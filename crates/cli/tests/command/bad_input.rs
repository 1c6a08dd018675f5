use ferroflow::Tensor;

use crate::*;

#[test]
fn a_bad_model_is_refused_with_the_cause() {
    let scratch = Scratch::new();
    let halve = |bytes: &mut Vec<u8>| bytes.truncate(bytes.len() / 2);
    let flip = |bytes: &mut Vec<u8>| bytes.iter_mut().for_each(|byte| *byte ^= 1);
    let cases: [(String, &[&str]); _] = [
        (scratch.path("absent"), &["NotFound", "absent"]),
        ("crates/cli/src".into(), &["no SavedModel", "saved_model.pb"]),
        (scratch.colours("a", "saved_model", halve), &["DataLoss", "saved_model.pb", "truncated"]),
        (scratch.colours("b", "saved_model", Vec::clear), &["DataLoss", "saved_model.pb"]),
        (scratch.colours("c", "index", halve), &["DataLoss", "variables.index"]),
        (scratch.colours("d", "data", Vec::clear), &["DataLoss", "truncated"]),
        (scratch.colours("e", "data", flip), &["DataLoss", "checksum"]),
        (scratch.file("model.keras", "PK\x03\x04"), &["Keras", "export"]),
        (scratch.file("model.h5", b"\x89HDF"), &["Keras", "export"]),
        (scratch.file("graph.pb", "not a graph"), &["graph.pb", "GraphDef"]),
        (format!("{COLOURS} --tags train,gpu"), &["train", "serve"]),
        (format!("{COLOURS} --tags ''"), &["tags", "serve"]),
        (format!("{COLOURS} --signature predict"), &["predict", "serving_default"]),
        (TOOLBOX.into(), &["lookup", "odd_names", "wide"]),
        (UNSUPPORTED.into(), &["Unimplemented", "Frobnicate", "Transmogrify"]),
    ];
    for (model, causes) in cases {
        assert_refused(&format!("run {model} --input [[1,2,3]]"), causes);
    }
}

#[test]
fn a_bad_input_is_refused_with_what_would_be_valid() {
    let scratch = Scratch::new();
    let cases: [(String, &[&str]); _] = [
        (String::new(), &["missing", "rgb: float32 [?, 3]"]),
        ("--input rbg=[[1,2,3]]".into(), &["rbg", "rgb"]),
        ("--input [[1,2,3]] --input rgb=[[1,2,3]]".into(), &["twice"]),
        ("--input [[1,2,3]] --output color".into(), &["color", "colour", "confidence"]),
        ("--input [[1,2,3]".into(), &["rgb", "JSON"]),
        ("--input [[1,2,3],[4]]".into(), &["at [1]", "array of 3"]),
        (r#"--input '[["red"]]'"#.into(), &["float32", "red"]),
        ("--input [[1,2]]".into(), &["[1, 2]", "[?, 3]"]),
        ("--input Cargo.toml".into(), &["@Cargo.toml"]),
        ("--input @absent.npy".into(), &["NotFound", "absent.npy"]),
        (
            format!("--input @{}", scratch.file("cut.npy", b"\x93NUMPY\x01\x00\x76")),
            &["cut.npy", "truncated"],
        ),
        (format!("--input @{}", scratch.file("rgb.csv", "1,2,3")), &["rgb.csv", ".npy or JSON"]),
        (
            format!("--input @{}", scratch.npy("s.npy", Tensor::from_strings(&[], ["1"]))),
            &["float32, got string"],
        ),
        (format!("--input @{}", scratch.npy("huge.npy", Tensor::new(&[1], &[1e39]))), &["1e39", "range"]),
        (format!("--request {}", scratch.file("request.pb", "{}")), &["request.pb", "PredictRequest"]),
    ];
    for (flags, causes) in cases {
        assert_refused(&format!("run {COLOURS} {flags}"), causes);
    }
    assert_refused(&format!("run {DOUBLE} --input 1 --output w:0"), &["w"]);
    assert_refused(&format!("run {TOOLBOX} --signature lookup --input 1"), &["NAME=VALUE", "ids", "scale"]);
}

#[test]
fn indices_must_be_integers_in_range() {
    let scratch = Scratch::new();
    let lookup = |ids: &str| {
        format!("run {TOOLBOX} --signature lookup --output rows --input scale=0.5 --input ids={ids}")
    };
    let file = |tensor| format!("@{}", scratch.npy("ids.npy", tensor));
    assert_close(&json(&lookup(&file(Tensor::new(&[3], &[7_i64, 0, 99])))), &recorded("lookup").1);
    assert_refused(&lookup("[3,123]"), &["123", "100"]);
    assert_refused(&lookup("[-1]"), &["-1", "100"]);
    assert_refused(&lookup("[1.5]"), &["int32", "1.5"]);
    assert_refused(&lookup(&file(Tensor::new(&[1], &[1_i64 << 32]))), &["4294967296", "int32"]);
    assert_refused(&lookup(&file(Tensor::new(&[1], &[1.0_f32]))), &["expected int32, got float32"]);
}

#[test]
fn a_refused_run_leaves_files_as_they_were() {
    let scratch = Scratch::new();
    let (response, folder) = (scratch.file("response.pb", "old"), scratch.path("outputs"));
    let model = scratch.placeholder("DT_STRING");
    let line = format!(r#"run {model} --input '"a\u0000"' --response {response} --outdir {folder}"#);
    assert_refused(&line, &["x:0", "zero byte"]);
    assert_eq!(fs::read(response).unwrap(), b"old");
    assert!(!Path::new(&folder).exists());
}

#[test]
fn wrong_usage_has_status_2() {
    let flags = ["--threads 0", "--timeout=-1", "--timeout nan", "--input 1 --request r.pb", "--fast"];
    for line in
        flags.map(|flags| format!("run {COLOURS} {flags}")).into_iter().chain(["run".into(), "".into()])
    {
        assert_eq!(command(&line).output().unwrap().status.code(), Some(2), "{line}");
    }
}

#[test]
fn a_device_that_cannot_be_opened_is_not_replaced_by_the_cpu() {
    let scratch = Scratch::new();
    for plugin in [scratch.path("absent.so"), scratch.file("text.so", "no library")] {
        assert_refused(&format!("run {COLOURS} --input [[1,2,3]] --device {plugin}"), &[&plugin]);
    }
}

#[test]
fn a_depthwise_filter_that_needs_too_much_room_is_refused() {
    let scratch = Scratch::new();
    let file = scratch.file(
        "model.mlir",
        r#"func.func @main(%x: tensor<f32>) -> tensor<*xf32> {
           %dims = "tf.Const"() {value = dense<[1, 1024, 1024, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
           %image = "tf.Fill"(%dims, %x) : (tensor<4xi32>, tensor<f32>) -> tensor<*xf32>
           %w = "tf.Const"() {value = dense<1.0> : tensor<1x1x2x16384xf32>} : () -> tensor<1x1x2x16384xf32>
           %y = "tf.DepthwiseConv2dNative"(%image, %w) {strides = [1, 1024, 1024, 1], padding = "VALID"}
               : (tensor<*xf32>, tensor<1x1x2x16384xf32>) -> tensor<*xf32>
           return %y : tensor<*xf32>
         }"#,
    );
    assert_refused(&format!("run {file} --input 1"), &["over the limit of 64 GiB"]);
}

#[test]
#[cfg(target_os = "linux")]
fn strings_that_outgrow_memory_are_refused() {
    let long = "x".repeat(1 << 16);
    let ngrams = |pad: &str| {
        format!(
            r#"%y, %ends = "tf.StringNGrams"(%many, %splits) {{separator = "", ngram_widths = [65536], left_pad = "{pad}",
                right_pad = "", pad_width = -1, preserve_short_sequences = false}}
                : (tensor<?x!S>, tensor<2xi32>) -> (tensor<*x!S>, tensor<2xi32>)"#
        )
    };
    let ops = [
        ngrams(&long),
        format!(r#"%y = "tf.ReduceJoin"(%many, %axis) {{separator = "{long}"}} : (tensor<?x!S>, tensor<i32>) -> tensor<*x!S>"#),
        r#"%y = "tf.RegexReplace"(%long, %x, %long) : (tensor<!S>, tensor<!S>, tensor<!S>) -> tensor<*x!S>"#.into(),
        r#"%all = "tf.Fill"(%count, %long) : (tensor<1xi32>, tensor<!S>) -> tensor<?x!S>
           %y = "tf.StringFormat"(%all) {summarize = -1} : (tensor<?x!S>) -> tensor<*x!S>"#
            .into(),
        r#"%row = "tf.ExpandDims"(%many, %axis) : (tensor<?x!S>, tensor<i32>) -> tensor<1x?x!S>
           %at, %y, %size = "tf.SparseCrossV2"(%row, %row, %long) {operandSegmentSizes = array<i32: 0, 0, 0, 2, 1>}
               : (tensor<1x?x!S>, tensor<1x?x!S>, tensor<!S>) -> (tensor<*xi64>, tensor<*x!S>, tensor<2xi64>)"#
            .into(),
    ];
    for op in ops {
        let text = format!(
            r#"func.func @main(%x: tensor<!S>) -> tensor<*x!S> {{
               %long = "tf.Const"() {{value = dense<"{long}"> : tensor<!S>}} : () -> tensor<!S>
               %axis = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
               %count = "tf.Const"() {{value = dense<32768> : tensor<1xi32>}} : () -> tensor<1xi32>
               %splits = "tf.Const"() {{value = dense<[0, 32768]> : tensor<2xi32>}} : () -> tensor<2xi32>
               %many = "tf.Fill"(%count, %x) : (tensor<1xi32>, tensor<!S>) -> tensor<?x!S>
               {op}
               return %y : tensor<*x!S>
             }}"#
        );
        let scratch = Scratch::new();
        let model = scratch.file("model.mlir", text.replace("!S", "!tf_type.string"));
        assert_exhausts_memory(&[&model, "--input", r#""x""#]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn work_on_threads_that_outgrows_memory_is_refused() {
    let cases = [
        (
            "8x4096",
            r#"%y = "tf.AsString"(%many) {width = 10000} : (tensor<*xf32>) -> tensor<*x!tf_type.string>"#,
            "!tf_type.string",
        ),
        (
            "30x8x5",
            r#"%lengths = "tf.Const"() {value = dense<30> : tensor<8xi32>} : () -> tensor<8xi32>
               %at, %labels, %size, %y = "tf.CTCBeamSearchDecoder"(%many, %lengths) {beam_width = 4294967296, top_paths = 1}
                   : (tensor<*xf32>, tensor<8xi32>) -> (tensor<*xi64>, tensor<*xi64>, tensor<*xi64>, tensor<*xf32>)"#,
            "f32",
        ),
    ];
    for (shape, op, result) in cases {
        let text = format!(
            r#"func.func @main(%x: tensor<f32>) -> tensor<*x{result}> {{
               %zeros = "tf.Const"() {{value = dense<0.0> : tensor<{shape}xf32>}} : () -> tensor<{shape}xf32>
               %many = "tf.Sub"(%x, %zeros) : (tensor<f32>, tensor<{shape}xf32>) -> tensor<*xf32>
               {op}
               return %y : tensor<*x{result}>
             }}"#
        );
        assert_exhausts_memory(&[&Scratch::new().file("model.mlir", text), "--input", "1"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_request_that_outgrows_memory_when_decoded_is_refused() {
    use formats::proto::serving::PredictRequest;
    let mut request = PredictRequest::default();
    request.inputs.entry("x:0".into()).or_default().int64_val = vec![0; 20 << 20];
    let scratch = Scratch::new();
    let file = scratch.file("request.pb", prost::Message::encode_to_vec(&request));
    assert_exhausts_memory(&[&root().join(DOUBLE).display().to_string(), "--request", &file]);
}

#[cfg(target_os = "linux")]
#[track_caller]
fn assert_exhausts_memory(arguments: &[&str]) {
    let mut capped = Command::new("sh");
    capped.args([
        "-c",
        r#"ulimit -d 262144 && exec "$0" run "$@" --threads 2"#,
        env!("CARGO_BIN_EXE_ferroflow"),
    ]);
    capped.args(arguments);
    assert_refuses(capped, &["ResourceExhausted"]);
}
