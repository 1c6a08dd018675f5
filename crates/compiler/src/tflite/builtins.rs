//! What each `BuiltinOperator` is in TensorFlow's ops.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use formats::tflite::{Operator, Table, dtype};
use ir::{Attribute, Attributes, Value};
use ops::AttributeValue;
use tensor::{DType, Result, Tensor, ensure};

use self::Field::*;
use self::Rule::*;
use super::graph::{Graph, input, real_type};
use super::{Callee, custom, layers, recurrent};
use crate::writer::attrs;

/// How an attribute is read from a place in the options.
#[derive(Clone, Copy)]
pub enum Field {
    Int(usize),
    Long(usize),
    Float(usize),
    Flag(usize),
    Ints(usize),
    Floats(usize),
    Text(usize),
    Type(usize),
    Padding(usize),
    True,
    /// No attribute: this operand must be made a scalar.
    Scalar(usize),
    /// No attribute: the result goes through this activation.
    Activation(usize),
}

type Fields = &'static [(&'static str, Field)];

#[derive(Clone, Copy)]
pub enum Rule {
    /// An op with the same operands, on real values.
    Computes(&'static str, Fields),
    /// One that may work on codes.
    Moves(&'static str, Fields),
    /// One that takes tensors as they are stored.
    Takes(&'static str, Fields),
    /// Gives the real value of the only output.
    Gives(fn(&mut Graph, &Operator) -> Result<Value>),
    /// Gives that of the only output as it is stored, if it is asked to.
    Moved(fn(&mut Graph, &Operator, Vec<Value>, bool) -> Result<Value>),
    /// Sets the outputs itself.
    Whole(fn(&mut Graph, &Operator) -> Result<()>),
    /// It stays, to be listed with all others that are not supported.
    Unknown,
}

impl Rule {
    pub(super) fn apply(self, g: &mut Graph, op: &Operator, kind: &str) -> Result<()> {
        let as_stored = match self {
            Computes(..) | Gives(_) => false,
            Moves(..) | Moved(_) => g.keeps_codes(op),
            Takes(..) | Whole(_) | Unknown => true,
        };
        let values = match self {
            Computes(name, fields) | Moves(name, fields) | Takes(name, fields) => {
                alike(g, op, name, fields, as_stored)?
            }
            Gives(rule) => vec![rule(g, op)?],
            Moved(rule) => {
                let operands = g.operands(op, as_stored)?;
                ensure!(!operands.is_empty(), "it has no input");
                vec![rule(g, op, operands, as_stored)?]
            }
            Whole(rule) => return rule(g, op),
            Unknown => {
                let given = op.inputs.iter().flatten().filter(|&&at| !g.tensors[at].is_variable);
                let operands =
                    Vec::from_iter(given).into_iter().map(|&at| g.stored(at)).collect::<Result<Vec<_>>>()?;
                g.outputs_of(op, &format!("tfl.{kind}"), &operands, attrs!(), true)
            }
        };
        g.set(op, &values, as_stored)
    }
}

fn attribute(options: Table, field: Field) -> Result<Option<Attribute>> {
    Ok(Some(match field {
        Int(slot) => i64::from(options.get::<i32>(slot)?).write(),
        Long(slot) => options.get::<i64>(slot)?.write(),
        Float(slot) => options.get::<f32>(slot)?.write(),
        Flag(slot) => options.flag(slot)?.write(),
        Ints(slot) => Vec::from_iter(options.vector::<i32>(slot)?.into_iter().map(i64::from)).write(),
        Floats(slot) => options.vector::<f32>(slot)?.write(),
        Text(slot) => options.text(slot)?.write(),
        Type(slot) => dtype(options.get(slot)?)?.write(),
        Padding(slot) => Attribute::string(if options.flag(slot)? { "SYMMETRIC" } else { "REFLECT" }),
        True => true.write(),
        Scalar(_) | Activation(_) => return Ok(None),
    }))
}

fn attributes(options: Table, fields: Fields) -> Result<Attributes> {
    fields
        .iter()
        .filter_map(|&(name, field)| attribute(options, field).transpose().map(|value| Ok((name, value?))))
        .collect()
}

fn alike(g: &mut Graph, op: &Operator, name: &str, fields: Fields, as_stored: bool) -> Result<Vec<Value>> {
    let (mut operands, mut activation) = (g.operands(op, as_stored)?, 0);
    for &(_, field) in fields {
        match field {
            Scalar(at) if at < operands.len() => operands[at] = g.scalar(operands[at])?,
            Activation(slot) => activation = op.options.get(slot)?,
            _ => {}
        }
    }
    let results = g.outputs_of(op, name, &operands, attributes(op.options, fields)?, as_stored);
    results.into_iter().map(|result| g.activated(result, activation)).collect()
}

const FUSED: Fields = &[("", Activation(0))];
const REDUCED: Fields = &[("keep_dims", Flag(0))];
const BLOCKS: Fields = &[("block_size", Int(0))];
const SEEDS: Fields = &[("seed", Long(0)), ("seed2", Long(1))];
const AXIS: Fields = &[("", Scalar(1))];
const SEGMENTS: Fields = &[("", Scalar(2))];
const PADDED: Fields = &[("pad_to_max_output_size", True)];

/// The name of the operator, and its rule.
pub(super) fn find(op: &Operator) -> (String, Rule) {
    let (name, rule) = match op.code {
        32 => return (op.custom_code.clone(), custom::find(&op.custom_code)),
        0 => ("ADD", Computes("AddV2", FUSED)),
        1 => ("AVERAGE_POOL_2D", Gives(layers::average_pool)),
        2 => ("CONCATENATION", Moved(concatenation)),
        3 => ("CONV_2D", Gives(layers::convolution)),
        4 => ("DEPTHWISE_CONV_2D", Gives(layers::depthwise)),
        5 => ("DEPTH_TO_SPACE", Moves("DepthToSpace", BLOCKS)),
        6 => ("DEQUANTIZE", Gives(converted)),
        7 => ("EMBEDDING_LOOKUP", Gives(|g, op| lookup(g, op, [1, 0], 0, 0))),
        8 => ("FLOOR", Computes("Floor", &[])),
        9 => ("FULLY_CONNECTED", Gives(layers::fully_connected)),
        10 => ("HASHTABLE_LOOKUP", Unknown),
        11 => ("L2_NORMALIZATION", Gives(l2_normalization)),
        12 => ("L2_POOL_2D", Gives(layers::l2_pool)),
        13 => (
            "LOCAL_RESPONSE_NORMALIZATION",
            Computes(
                "LRN",
                &[("depth_radius", Int(0)), ("bias", Float(1)), ("alpha", Float(2)), ("beta", Float(3))],
            ),
        ),
        14 => ("LOGISTIC", Computes("Sigmoid", &[])),
        15 => ("LSH_PROJECTION", Unknown),
        16 => ("LSTM", Gives(recurrent::lstm_step)),
        17 => ("MAX_POOL_2D", Whole(layers::max_pool)),
        18 => ("MUL", Computes("Mul", FUSED)),
        19 => ("RELU", Computes("Relu", &[])),
        20 => ("RELU_N1_TO_1", Gives(|g, op| g.real(op, 0).and_then(|x| g.clamped(x, -1.0, 1.0)))),
        21 => ("RELU6", Computes("Relu6", &[])),
        22 => ("RESHAPE", Moved(reshape)),
        23 => ("RESIZE_BILINEAR", Gives(resize_bilinear)),
        24 => ("RNN", Unknown),
        25 => ("SOFTMAX", Gives(softmax)),
        26 => ("SPACE_TO_DEPTH", Moves("SpaceToDepth", BLOCKS)),
        27 => ("SVDF", Gives(recurrent::svdf)),
        28 => ("TANH", Computes("Tanh", &[])),
        30 => ("SKIP_GRAM", Unknown),
        33 => ("EMBEDDING_LOOKUP_SPARSE", Unknown),
        34 => ("PAD", Moved(pad)),
        35 => ("UNIDIRECTIONAL_SEQUENCE_RNN", Unknown),
        36 => ("GATHER", Gives(|g, op| lookup(g, op, [0, 1], op.options.get(0)?, op.options.get(1)?))),
        37 => ("BATCH_TO_SPACE_ND", Moves("BatchToSpaceND", &[])),
        38 => ("SPACE_TO_BATCH_ND", Computes("SpaceToBatchND", &[])),
        39 => ("TRANSPOSE", Moves("Transpose", &[])),
        40 => ("MEAN", Computes("Mean", REDUCED)),
        41 => ("SUB", Computes("Sub", FUSED)),
        42 => ("DIV", Computes("Div", FUSED)),
        43 => ("SQUEEZE", Moves("Squeeze", &[("squeeze_dims", Ints(0))])),
        44 => ("UNIDIRECTIONAL_SEQUENCE_LSTM", Gives(recurrent::lstm)),
        45 => ("STRIDED_SLICE", Moved(strided_slice)),
        46 => ("BIDIRECTIONAL_SEQUENCE_RNN", Unknown),
        47 => ("EXP", Computes("Exp", &[])),
        48 => ("TOPK_V2", Moves("TopKV2", AXIS)),
        49 => ("SPLIT", Moves("Split", &[("", Scalar(0))])),
        50 => ("LOG_SOFTMAX", Computes("LogSoftmax", &[])),
        52 => ("BIDIRECTIONAL_SEQUENCE_LSTM", Unknown),
        53 => ("CAST", Takes("Cast", &[])),
        54 => ("PRELU", Gives(prelu)),
        55 => ("MAXIMUM", Moves("Maximum", &[])),
        56 => ("ARG_MAX", Takes("ArgMax", AXIS)),
        57 => ("MINIMUM", Moves("Minimum", &[])),
        58 => ("LESS", Computes("Less", &[])),
        59 => ("NEG", Computes("Neg", &[])),
        60 => ("PADV2", Moved(pad)),
        61 => ("GREATER", Computes("Greater", &[])),
        62 => ("GREATER_EQUAL", Computes("GreaterEqual", &[])),
        63 => ("LESS_EQUAL", Computes("LessEqual", &[])),
        64 => ("SELECT", Moves("Select", &[])),
        65 => ("SLICE", Moves("Slice", &[])),
        66 => ("SIN", Computes("Sin", &[])),
        67 => ("TRANSPOSE_CONV", Gives(layers::transposed)),
        68 => ("SPARSE_TO_DENSE", Moves("SparseToDense", &[("validate_indices", Flag(0)), ("", Scalar(3))])),
        69 => ("TILE", Moves("Tile", &[])),
        70 => ("EXPAND_DIMS", Moves("ExpandDims", &[])),
        71 => ("EQUAL", Computes("Equal", &[])),
        72 => ("NOT_EQUAL", Computes("NotEqual", &[])),
        73 => ("LOG", Computes("Log", &[])),
        74 => ("SUM", Computes("Sum", REDUCED)),
        75 => ("SQRT", Computes("Sqrt", &[])),
        76 => ("RSQRT", Computes("Rsqrt", &[])),
        77 => ("SHAPE", Takes("Shape", &[])),
        78 => ("POW", Computes("Pow", &[])),
        79 => ("ARG_MIN", Takes("ArgMin", AXIS)),
        80 => (
            "FAKE_QUANT",
            Computes(
                "FakeQuantWithMinMaxArgs",
                &[("min", Float(0)), ("max", Float(1)), ("num_bits", Int(2)), ("narrow_range", Flag(3))],
            ),
        ),
        81 => ("REDUCE_PROD", Computes("Prod", REDUCED)),
        82 => ("REDUCE_MAX", Moves("Max", REDUCED)),
        83 => ("PACK", Moves("Pack", &[("axis", Int(1))])),
        84 => ("LOGICAL_OR", Takes("LogicalOr", &[])),
        85 => (
            "ONE_HOT",
            Moves("OneHot", &[("axis", Int(0)), ("", Scalar(1)), ("", Scalar(2)), ("", Scalar(3))]),
        ),
        86 => ("LOGICAL_AND", Takes("LogicalAnd", &[])),
        87 => ("LOGICAL_NOT", Takes("LogicalNot", &[])),
        88 => ("UNPACK", Moves("Unpack", &[("axis", Int(1))])),
        89 => ("REDUCE_MIN", Moves("Min", REDUCED)),
        90 => ("FLOOR_DIV", Computes("FloorDiv", &[])),
        91 => ("REDUCE_ANY", Takes("Any", REDUCED)),
        92 => ("SQUARE", Computes("Square", &[])),
        93 => ("ZEROS_LIKE", Computes("ZerosLike", &[])),
        94 => ("FILL", Moves("Fill", &[])),
        95 => ("FLOOR_MOD", Computes("FloorMod", &[])),
        96 => ("RANGE", Computes("Range", &[])),
        97 => (
            "RESIZE_NEAREST_NEIGHBOR",
            Moves("ResizeNearestNeighbor", &[("align_corners", Flag(0)), ("half_pixel_centers", Flag(1))]),
        ),
        98 => ("LEAKY_RELU", Computes("LeakyRelu", &[("alpha", Float(0))])),
        99 => ("SQUARED_DIFFERENCE", Computes("SquaredDifference", &[])),
        100 => ("MIRROR_PAD", Moves("MirrorPad", &[("mode", Padding(0))])),
        101 => ("ABS", Computes("Abs", &[])),
        102 => ("SPLIT_V", Moves("SplitV", SEGMENTS)),
        103 => ("UNIQUE", Moves("Unique", &[])),
        104 => ("CEIL", Computes("Ceil", &[])),
        105 => ("REVERSE_V2", Moves("ReverseV2", &[])),
        106 => ("ADD_N", Computes("AddN", &[])),
        107 => ("GATHER_ND", Moves("GatherNd", &[])),
        108 => ("COS", Computes("Cos", &[])),
        109 => ("WHERE", Computes("Where", &[])),
        110 => ("RANK", Takes("Rank", &[])),
        111 => ("ELU", Computes("Elu", &[])),
        112 => ("REVERSE_SEQUENCE", Moves("ReverseSequence", &[("seq_dim", Int(0)), ("batch_dim", Int(1))])),
        113 => ("MATRIX_DIAG", Computes("MatrixDiag", &[])),
        114 => ("QUANTIZE", Gives(converted)),
        115 => ("MATRIX_SET_DIAG", Moves("MatrixSetDiag", &[])),
        116 => ("ROUND", Computes("Round", &[])),
        117 => ("HARD_SWISH", Gives(hard_swish)),
        118 => ("IF", Whole(branch)),
        119 => ("WHILE", Whole(repeat)),
        120 => ("NON_MAX_SUPPRESSION_V4", Computes("NonMaxSuppressionV4", PADDED)),
        121 => ("NON_MAX_SUPPRESSION_V5", Computes("NonMaxSuppressionV5", PADDED)),
        122 => ("SCATTER_ND", Computes("ScatterNd", &[])),
        123 => ("SELECT_V2", Moves("SelectV2", &[])),
        124 => ("DENSIFY", Takes("Identity", &[])),
        125 => ("SEGMENT_SUM", Computes("SegmentSum", &[])),
        126 => ("BATCH_MATMUL", Computes("BatchMatMulV2", &[("adj_x", Flag(0)), ("adj_y", Flag(1))])),
        128 => {
            ("CUMSUM", Computes("Cumsum", &[("exclusive", Flag(0)), ("reverse", Flag(1)), ("", Scalar(1))]))
        }
        129 => ("CALL_ONCE", Whole(call_once)),
        130 => ("BROADCAST_TO", Moves("BroadcastTo", &[])),
        131 => ("RFFT2D", Computes("RFFT2D", &[])),
        132 => ("CONV_3D", Gives(layers::convolution_3d)),
        133 => ("IMAG", Takes("Imag", &[])),
        134 => ("REAL", Takes("Real", &[])),
        135 => ("COMPLEX_ABS", Takes("ComplexAbs", &[])),
        136 => ("HASHTABLE", Whole(hashtable)),
        137 => ("HASHTABLE_FIND", Takes("LookupTableFindV2", SEGMENTS)),
        138 => ("HASHTABLE_IMPORT", Takes("LookupTableImportV2", &[])),
        139 => ("HASHTABLE_SIZE", Gives(hashtable_size)),
        140 => ("REDUCE_ALL", Takes("All", REDUCED)),
        141 => ("CONV_3D_TRANSPOSE", Gives(layers::transposed_3d)),
        142 => ("VAR_HANDLE", Takes("VarHandleOp", &[("container", Text(0)), ("shared_name", Text(1))])),
        143 => ("READ_VARIABLE", Takes("ReadVariableOp", &[])),
        144 => ("ASSIGN_VARIABLE", Takes("AssignVariableOp", &[])),
        145 => ("BROADCAST_ARGS", Takes("BroadcastArgs", &[])),
        146 => ("RANDOM_STANDARD_NORMAL", Takes("RandomStandardNormal", SEEDS)),
        147 => ("BUCKETIZE", Computes("Bucketize", &[("boundaries", Floats(0))])),
        148 => ("RANDOM_UNIFORM", Takes("RandomUniform", SEEDS)),
        149 => ("MULTINOMIAL", Takes("Multinomial", SEEDS)),
        150 => ("GELU", Gives(gelu)),
        151 => ("DYNAMIC_UPDATE_SLICE", Moves("XlaDynamicUpdateSlice", &[])),
        152 => ("RELU_0_TO_1", Gives(|g, op| g.real(op, 0).and_then(|x| g.clamped(x, 0.0, 1.0)))),
        153 => ("UNSORTED_SEGMENT_PROD", Computes("UnsortedSegmentProd", SEGMENTS)),
        154 => ("UNSORTED_SEGMENT_MAX", Computes("UnsortedSegmentMax", SEGMENTS)),
        155 => ("UNSORTED_SEGMENT_SUM", Computes("UnsortedSegmentSum", SEGMENTS)),
        156 => ("ATAN2", Computes("Atan2", &[])),
        157 => ("UNSORTED_SEGMENT_MIN", Computes("UnsortedSegmentMin", SEGMENTS)),
        158 => ("SIGN", Computes("Sign", &[])),
        159 => ("BITCAST", Takes("Bitcast", &[])),
        160 => ("BITWISE_XOR", Takes("BitwiseXor", &[])),
        161 => ("RIGHT_SHIFT", Takes("RightShift", &[])),
        206 => ("STABLEHLO_COMPOSITE", Whole(composite)),
        code => return (format!("BUILTIN_{code}"), Unknown),
    };
    (name.into(), rule)
}

fn converted(g: &mut Graph, op: &Operator) -> Result<Value> {
    let (x, dtype) = (g.real(op, 0)?, real_type(g.result(op)?));
    Ok(g.cast(x, dtype))
}

fn concatenation(g: &mut Graph, op: &Operator, parts: Vec<Value>, _: bool) -> Result<Value> {
    // LiteRT's kernel refuses a fused activation.
    ensure!(!op.options.flag(1)?, Unimplemented, "it cannot have an activation");
    Ok(if let [only] = parts[..] { only } else { g.concat(&parts, op.options.get(0)?) })
}

/// The table stays in codes, and what is taken from it is dequantized.
fn lookup(
    g: &mut Graph,
    op: &Operator,
    [table, indices]: [usize; 2],
    axis: i32,
    batch_dims: i32,
) -> Result<Value> {
    let (declared, indices) = (g.declared(op, table)?, g.real(op, indices)?);
    let indices = if g.dtype(indices) == DType::I64 { indices } else { g.cast(indices, DType::I32) };
    let by_rows = declared.quantization.as_ref().filter(|own| own.scales.rank() > 0);
    let Some(own) = by_rows else {
        let codes = g.stored(input(op, table)?)?;
        let codes = g.gather(codes, indices, axis, batch_dims.into());
        return g.dequantized(codes, declared);
    };
    if own.scales.rank() != declared.dims.len() || (axis, batch_dims) != (0, 0) {
        return g.real(op, table).map(|table| g.gather(table, indices, axis, batch_dims.into()));
    }
    let parts = [g.stored(input(op, table)?)?, g.constant(own.zeros.clone()), g.constant(own.scales.clone())];
    let [codes, zeros, scales] = parts.map(|part| {
        let rows = g.gather(part, indices, 0, 0);
        g.cast(rows, DType::F32)
    });
    let centered = g.op("Sub", &[codes, zeros]);
    Ok(g.op("Mul", &[centered, scales]))
}

fn l2_normalization(g: &mut Graph, op: &Operator) -> Result<Value> {
    let x = g.real(op, 0)?;
    let operands = [g.op("Square", &[x]), g.integers(&[-1])?];
    let sum = g.with("Sum", &operands, attrs!(keep_dims = true));
    let norm = g.op("Sqrt", &[sum]);
    g.with_scalar("Maximum", norm, 1e-6).map(|norm| g.op("RealDiv", &[x, norm]))
}

/// Older files have the shape among the options, where a lone 0 means a scalar.
fn reshape(g: &mut Graph, op: &Operator, operands: Vec<Value>, _: bool) -> Result<Value> {
    if g.declared(op, 1).is_ok_and(|shape| shape.dims.len() == 1 && shape.dtype == DType::I32) {
        return Ok(g.op("Reshape", &operands));
    }
    let shape = op.options.vector(0)?;
    g.with_integers("Reshape", operands[0], if shape == [0] { &[] } else { &shape })
}

fn resize_bilinear(g: &mut Graph, op: &Operator) -> Result<Value> {
    let (operands, dtype) = (g.operands(op, false)?, real_type(g.result(op)?));
    let attributes = attributes(op.options, &[("align_corners", Flag(2)), ("half_pixel_centers", Flag(3))])?;
    let resized = g.typed("ResizeBilinear", &operands, attributes, DType::F32);
    Ok(g.cast(resized, dtype))
}

fn softmax(g: &mut Graph, op: &Operator) -> Result<Value> {
    let (x, beta) = (g.real(op, 0)?, op.options.get(0)?);
    let x = if beta == 1.0 { x } else { g.with_scalar("Mul", x, beta)? };
    Ok(g.op("Softmax", &[x]))
}

fn pad(g: &mut Graph, op: &Operator, mut operands: Vec<Value>, as_stored: bool) -> Result<Value> {
    let declared = g.declared(op, 0)?;
    match (operands.get(2), declared.quantization.as_ref().filter(|_| as_stored)) {
        (Some(&fill), _) => operands[2] = g.scalar(fill)?,
        (None, Some(own)) => operands.push(g.constant(formats::convert(own.zeros.clone(), declared.dtype)?)),
        (None, None) => return Ok(g.op("Pad", &operands)),
    }
    Ok(g.op("PadV2", &operands))
}

fn strided_slice(g: &mut Graph, op: &Operator, mut operands: Vec<Value>, _: bool) -> Result<Value> {
    const MASKS: Fields = &[
        ("begin_mask", Int(0)),
        ("end_mask", Int(1)),
        ("ellipsis_mask", Int(2)),
        ("new_axis_mask", Int(3)),
        ("shrink_axis_mask", Int(4)),
    ];
    if op.options.flag(5)?
        && let [_, begin, end, _] = &mut operands[..]
    {
        *end = g.op("AddV2", &[*begin, *end]);
    }
    Ok(g.with("StridedSlice", &operands, attributes(op.options, MASKS)?))
}

fn prelu(g: &mut Graph, op: &Operator) -> Result<Value> {
    let (x, slope) = (g.real(op, 0)?, g.real(op, 1)?);
    let (positive, negative) = (g.op("Relu", &[x]), g.with_scalar("Minimum", x, 0.0)?);
    let negative = g.op("Mul", &[negative, slope]);
    Ok(g.op("AddV2", &[positive, negative]))
}

fn hard_swish(g: &mut Graph, op: &Operator) -> Result<Value> {
    let x = g.real(op, 0)?;
    let gate = g.with_scalar("Mul", x, 1.0 / 6.0).and_then(|gate| g.with_scalar("AddV2", gate, 0.5))?;
    g.clamped(gate, 0.0, 1.0).map(|gate| g.op("Mul", &[x, gate]))
}

fn gelu(g: &mut Graph, op: &Operator) -> Result<Value> {
    let x = g.real(op, 0)?;
    let gate = if op.options.flag(0)? {
        let square = g.op("Square", &[x]);
        let factor = g.with_scalar("Mul", square, 0.044715 * FRAC_2_PI.sqrt())?;
        let factor = g.with_scalar("AddV2", factor, FRAC_2_PI.sqrt())?;
        let inner = g.op("Mul", &[x, factor]);
        let bent = g.op("Tanh", &[inner]);
        g.with_scalar("AddV2", bent, 1.0)?
    } else {
        g.with_scalar("Mul", x, -FRAC_1_SQRT_2).map(|inner| g.op("Erfc", &[inner]))?
    };
    g.with_scalar("Mul", x, 0.5).map(|half| g.op("Mul", &[half, gate]))
}

fn call(g: &mut Graph, op: &Operator, name: &str, operands: &[Value], attributes: Attributes) -> Result<()> {
    let results = g.outputs_of(op, name, operands, attributes, true);
    g.set(op, &results, true)
}

fn branch(g: &mut Graph, op: &Operator) -> Result<()> {
    let (mut operands, condition) = (g.operands(op, true)?, g.stored(input(op, 0)?)?);
    operands[0] = g.scalar(condition)?;
    let [yes, no] = [op.options.get(0)?, op.options.get(1)?].map(|subgraph| g.callee(subgraph, false));
    call(g, op, "If", &operands, attrs!(then_branch = yes, else_branch = no))
}

fn repeat(g: &mut Graph, op: &Operator) -> Result<()> {
    let attributes =
        attrs!(cond = g.callee(op.options.get(0)?, true), body = g.callee(op.options.get(1)?, false));
    g.operands(op, true).and_then(|operands| call(g, op, "While", &operands, attributes))
}

fn composite(g: &mut Graph, op: &Operator) -> Result<()> {
    let attributes = attrs!(f = g.callee(op.options.get(1)?, false));
    g.operands(op, true).and_then(|operands| call(g, op, "StatefulPartitionedCall", &operands, attributes))
}

fn call_once(g: &mut Graph, op: &Operator) -> Result<()> {
    let callee = Callee { subgraph: op.options.get::<u32>(0)? as usize, is_condition: false };
    g.needs.callees.push(callee);
    g.needs.initializers.push(callee);
    Ok(())
}

fn hashtable(g: &mut Graph, op: &Operator) -> Result<()> {
    let mut attributes = attributes(op.options, &[("key_dtype", Type(1)), ("value_dtype", Type(2))])?;
    attributes.set("shared_name", format!("hashtable_{}", op.options.get::<i32>(0)?).write());
    call(g, op, "HashTableV2", &[], attributes)
}

fn hashtable_size(g: &mut Graph, op: &Operator) -> Result<Value> {
    let size = g.real(op, 0).map(|table| g.typed("LookupTableSizeV2", &[table], attrs!(), DType::I64))?;
    Ok(g.with_constant("Reshape", size, Tensor::new(&[1], &[1])?))
}
