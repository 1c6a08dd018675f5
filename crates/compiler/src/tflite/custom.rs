//! Flex ops, which are TensorFlow's own, and the custom ops that LiteRT has built in.

use formats::proto::{self, NodeDef};
use formats::tflite::{Flex, Operator};
use ir::Value;
use tensor::{DType, Result, Tensor, bail, ensure, error};

use super::builtins::Rule;
use super::graph::Graph;
use super::layers::{convolve_back, padding};
use crate::import::attributes::convert_with;
use crate::writer::attrs;

pub(super) fn find(code: &str) -> Rule {
    match code {
        "TFLite_Detection_PostProcess" => Rule::Whole(detections),
        "Convolution2DTransposeBias" => Rule::Gives(transposed_with_bias),
        _ if code.starts_with("Flex") => Rule::Whole(flex),
        _ => Rule::Unknown,
    }
}

fn flex(g: &mut Graph, op: &Operator) -> Result<()> {
    let node = Flex::root(op.custom_options).and_then(|options| options.item(1)?.string());
    let node = node.ok_or_else(|| error!(DataLoss, "its options hold no NodeDef"))?;
    let node: NodeDef = proto::decode(node.to_vec().into(), "NodeDef")?;
    let (mut attributes, operands) = (convert_with(&node.attr, &|name| name.into())?, g.operands(op, true)?);
    attributes.remove("device");
    let results = g.outputs_of(op, &format!("tf.{}", node.op), &operands, attributes, true);
    g.set(op, &results, true)
}

/// MediaPipe's. Its options are a C struct: the padding, and the strides across and down.
fn transposed_with_bias(g: &mut Graph, op: &Operator) -> Result<Value> {
    let (&[mode, across, down, ..], &[_, height, width, channels]) =
        (op.custom_options.as_chunks().0, &g.result(op)?.dims[..])
    else {
        bail!("it needs a padding, two strides and a result of rank 4")
    };
    let [mode, across, down] = [mode, across, down].map(|word| i64::from(i32::from_le_bytes(word)));
    let (x, filter, bias) = (g.real(op, 0)?, g.real(op, 1)?, g.real(op, 2)?);
    let shape = g.shape(x);
    let parts = [g.last_axis(shape, 0, 1)?, g.integers(&[height, width, channels].map(|size| size as i32))?];
    let shape = g.concat(&parts, 0);
    let y = convolve_back(
        g,
        [shape, filter, x],
        attrs!(padding = padding(mode == 2), strides = vec![1, down, across, 1]),
    )?;
    Ok(g.op("AddV2", &[y, bias]))
}

/// From centres and sizes relative to the anchors, to corners.
fn decoded_boxes(g: &mut Graph, op: &Operator, scales: [f32; 4]) -> Result<Value> {
    let (encoded, anchors) = (g.real(op, 0).and_then(|all| g.last_axis(all, 0, 4))?, g.real(op, 2)?);
    let encoded = g.with_constant("RealDiv", encoded, Tensor::new(&[4], &scales)?);
    let (shift, growth) = (g.last_axis(encoded, 0, 2)?, g.last_axis(encoded, 2, 4)?);
    let (centre, size) = (g.last_axis(anchors, 0, 2)?, g.last_axis(anchors, 2, 4)?);
    let (shift, growth) = (g.op("Mul", &[shift, size]), g.op("Exp", &[growth]));
    let (centre, size) = (g.op("AddV2", &[shift, centre]), g.op("Mul", &[growth, size]));
    let half = g.with_scalar("Mul", size, 0.5)?;
    let corners = [g.op("Sub", &[centre, half]), g.op("AddV2", &[centre, half])];
    Ok(g.concat(&corners, 2))
}

/// Gives boxes, classes, scores and their count.
fn detections(g: &mut Graph, op: &Operator) -> Result<()> {
    let optional = |key| Flex::root(op.custom_options)?.get(key)?.number();
    let number = |key| {
        optional(key)
            .map(|number| number as f32)
            .ok_or_else(|| error!(InvalidArgument, "it lacks option {key}"))
    };
    let boxes = decoded_boxes(
        g,
        op,
        [number("y_scale")?, number("x_scale")?, number("h_scale")?, number("w_scale")?],
    )?;
    // The background comes first.
    let scores =
        g.real(op, 1).and_then(|all| g.last_axis(all, (-number("num_classes")?) as i32, i32::MAX))?;
    let count = number("max_detections")? as i32;
    // TensorFlow keeps only scores above the threshold, and TFLite those at it too.
    let thresholds = [number("nms_iou_threshold")?, number("nms_score_threshold")?.next_down()];
    let (most, [overlap, lowest]) =
        (g.constant(Tensor::scalar(count)), thresholds.map(|x| g.constant(Tensor::scalar(x))));
    let results = if optional("use_regular_nms").is_some_and(|flag| flag != 0.0) {
        let per_class =
            g.constant(Tensor::scalar(count.min(optional("detections_per_class").unwrap_or(100.0) as i32)));
        let operands =
            [g.with_integers("Reshape", boxes, &[1, -1, 1, 4])?, scores, per_class, most, overlap, lowest];
        let dtypes = [DType::F32, DType::F32, DType::F32, DType::I32];
        let found = g.results("CombinedNonMaxSuppression", &operands, attrs!(clip_boxes = false), &dtypes);
        vec![found[0], found[2], found[1], g.cast(found[3], DType::F32)]
    } else {
        ensure!(
            number("max_classes_per_detection")? == 1.0,
            Unimplemented,
            "several classes for a box are not supported"
        );
        let (boxes, last) = (g.with_integers("Reshape", boxes, &[-1, 4])?, g.constant(Tensor::scalar(-1)));
        let (best, classes) =
            (g.op("Max", &[scores, last]), g.typed("ArgMax", &[scores, last], attrs!(), DType::I32));
        let operands = [boxes, g.with_integers("Reshape", best, &[-1])?, most, overlap, lowest];
        let chosen = g.typed("NonMaxSuppressionV3", &operands, attrs!(), DType::I32);
        let (found, mut results) = (g.shape(chosen), Vec::new());
        for (all, inner) in [(boxes, &[4][..]), (g.cast(classes, DType::F32), &[]), (best, &[])] {
            let all = g.with_integers("Reshape", all, &[&[-1], inner].concat())?;
            let parts = [
                g.gather(all, chosen, 0, 0),
                g.constant(Tensor::zeros(DType::F32, &[count.max(0) as usize, 4][..=inner.len()])?),
            ];
            let operands = [
                g.concat(&parts, 0),
                g.integers(&[0, 0][..=inner.len()])?,
                g.integers(&[&[count], inner].concat())?,
            ];
            let padded = g.op("Slice", &operands);
            results.push(g.with("Pack", &[padded], attrs!()));
        }
        [results, vec![g.cast(found, DType::F32)]].concat()
    };
    g.set(op, &results, false)
}
