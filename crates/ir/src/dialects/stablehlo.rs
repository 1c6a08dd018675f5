//! The custom syntax of StableHLO, CHLO and their checks. It is only read: the generic form is printed.

use tensor::{DType, Result, Tensor};

use super::OpForm;
use crate::parse::{Operand, Parser};
use crate::stablehlo::{array, choice, record};
use crate::{Attribute, Attributes, Module, OpData, Type};

const fn form(pattern: &'static str, parse: super::Parse) -> OpForm {
    OpForm::custom(pattern, parse, |_, _| None, |_, _| Ok(()))
}

pub(super) const OPS: &[OpForm] = &[
    form(
        "stablehlo.{abs, add, after_all, and, atan2, bitcast_convert, broadcast, broadcast_in_dim, cbrt, ceil, cholesky,
            clamp, compare, complex, concatenate, convert, cosine, count_leading_zeros, create_token, divide, dot,
            dot_general, dynamic_broadcast_in_dim, dynamic_iota, dynamic_pad, dynamic_reshape, dynamic_slice,
            dynamic_update_slice, einsum, exponential, exponential_minus_one, fft, floor, get_dimension_size,
            get_tuple_element, imag, iota, is_finite, log, log_plus_one, logistic, maximum, minimum, multiply, negate,
            not, optimization_barrier, or, pad, partition_id, popcnt, power, real, real_dynamic_slice,
            reduce_precision, remainder, replica_id, reshape, reverse, rng, rng_bit_generator, round_nearest_afz,
            round_nearest_even, rsqrt, select, set_dimension_size, shift_left, shift_right_arithmetic,
            shift_right_logical, sign, sine, slice, sqrt, subtract, tan, tanh, transpose, tuple, uniform_dequantize,
            uniform_quantize, xor}",
        parse_plain,
    ),
    form(
        "chlo.{acos, acosh, asin, asinh, atan, atanh, bessel_i1e, conj, cosh, digamma, erf, erf_inv, erfc, is_inf,
            is_neg_inf, is_pos_inf, lgamma, next_after, polygamma, sinh, square, tan, top_k, zeta}",
        parse_plain,
    ),
    form(
        "chlo.broadcast_{add, and, atan2, compare, complex, divide, maximum, minimum, multiply, next_after, or,
            polygamma, power, remainder, select, shift_left, shift_right_arithmetic, shift_right_logical, subtract,
            xor, zeta}",
        parse_plain,
    ),
    form("check.expect_{eq, almost_eq, close, eq_const, almost_eq_const}", parse_plain),
    form("stablehlo.{custom_call, composite}", parse_call),
    form("stablehlo.convolution", parse_convolution),
    form("stablehlo.reduce", parse_reduce).regions(1..=1),
    form("stablehlo.while", parse_while).regions(2..=2),
    OpForm::custom(RETURN, super::func::parse_return, super::func::print_return, |_, _| Ok(())).terminator(),
];

const RETURN: &str = "stablehlo.return";

fn short_name(op: &OpData) -> &str {
    op.name.split_once('.').map_or("", |(_, name)| name)
}

fn integer(p: &mut Parser) -> Result<i64> {
    Ok(p.number_of(DType::I64)?.as_int().unwrap_or_default())
}

fn integers(p: &mut Parser) -> Result<Vec<i64>> {
    p.delimited("[]", integer)
}

/// `%a, %b, key = value {...} : types`, perhaps with parentheses around the first part.
fn parse_plain(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let (is_enclosed, mut operands, mut dot) = (p.eat("("), Vec::new(), Vec::new());
    let mut has_item = !p.sees(":") && !p.sees("{");
    while has_item {
        if p.sees("%") {
            operands.push(p.operand()?);
        } else if p.peek_word() == "dense" {
            op.attributes.set("value", p.attribute()?);
        } else {
            parse_setting(p, op, &mut dot)?;
        }
        if p.sees("[") {
            parse_subscript(p, op)?;
        }
        has_item = p.eat(",");
    }
    if is_enclosed {
        p.expect(")")?;
    }
    if short_name(op) == "dot_general" {
        op.attributes.set("dot_dimension_numbers", record("dot", &dot));
    }
    p.op_attributes(op)?;
    parse_types(p, op, &operands)
}

/// `key = value`, or a bare word of a comparison.
fn parse_setting(p: &mut Parser, op: &mut OpData, dot: &mut Vec<(&'static str, String)>) -> Result<()> {
    let (start, key) = (p.position(), p.name()?);
    if !p.eat("=") {
        let is_first = op.attributes.get("comparison_direction").is_none();
        let [name, kind] =
            if is_first { ["comparison_direction"; 2] } else { ["compare_type", "comparison_type"] };
        op.attributes.set(name, choice(kind, &key));
        return Ok(());
    }
    let name = match (key.as_str(), short_name(op)) {
        ("dims", "transpose") => "permutation",
        ("dims", "reverse") => "dimensions",
        ("dims", _) => "broadcast_dimensions",
        ("dim", "iota" | "dynamic_iota") => "iota_dimension",
        ("dim", _) => "dimension",
        ("sizes", "broadcast") => "broadcast_sizes",
        ("sizes", _) => "slice_sizes",
        ("low", _) => "edge_padding_low",
        ("high", _) => "edge_padding_high",
        ("interior", _) => "interior_padding",
        ("length", _) => "fft_length",
        ("type", _) => "fft_type",
        ("config", _) => "einsum_config",
        ("precision", _) => "precision_config",
        ("distribution", _) => "rng_distribution",
        ("algorithm", "rng_bit_generator") => "rng_algorithm",
        (key, _) => key,
    };
    let value = match name {
        "batching_dims" | "contracting_dims" => {
            let sides = match name {
                "batching_dims" => ["lhs_batching_dimensions", "rhs_batching_dimensions"],
                _ => ["lhs_contracting_dimensions", "rhs_contracting_dimensions"],
            };
            dot.push((sides[0], format!("{:?}", integers(p)?)));
            p.expect("x")?;
            dot.push((sides[1], format!("{:?}", integers(p)?)));
            return Ok(());
        }
        "format" => {
            let format = p.name()?;
            let bits = format.strip_prefix('e').and_then(|rest| rest.split_once('m'));
            let bits = bits.and_then(|(exponent, mantissa)| exponent.parse().ok().zip(mantissa.parse().ok()));
            let (exponent, mantissa) =
                bits.ok_or_else(|| p.error_at(start, "expected a format such as e5m10"))?;
            op.attributes.set("exponent_bits", Attribute::Int(exponent, DType::I32));
            op.attributes.set("mantissa_bits", Attribute::Int(mantissa, DType::I32));
            return Ok(());
        }
        "precision_config" => {
            Attribute::Array(p.delimited("[]", |p| Ok(choice("precision", &p.name()?)))?.into())
        }
        "fft_type" | "rng_distribution" | "rng_algorithm" => choice(name, &p.name()?),
        "algorithm" => Attribute::Opaque(format!("#stablehlo.dot_algorithm{}", p.group_text()?).into()),
        "einsum_config" => Attribute::string(p.string()?),
        "lower" => p.number_of(DType::Bool)?,
        "tolerance" => p.attribute()?,
        _ if p.sees("[") => array(&integers(p)?),
        _ => p.number_of(DType::I64)?,
    };
    op.attributes.set(name, value);
    Ok(())
}

/// `[1]` after a tuple, or `[0:4, 1:7:2]`.
fn parse_subscript(p: &mut Parser, op: &mut OpData) -> Result<()> {
    if short_name(op) != "slice" {
        p.expect("[")?;
        op.attributes.set("index", p.number_of(DType::I32)?);
        return p.expect("]");
    }
    let ranges = p.delimited("[]", |p| {
        let start = integer(p)?;
        p.expect(":")?;
        Ok([start, integer(p)?, if p.eat(":") { integer(p)? } else { 1 }])
    })?;
    for (index, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
        op.attributes.set(name, array(&Vec::from_iter(ranges.iter().map(|range| range[index]))));
    }
    Ok(())
}

/// `: (T, U) -> V`, `: T, U -> V`, or a list that ends in the result's type.
fn parse_types(p: &mut Parser, op: &mut OpData, operands: &[Operand]) -> Result<Vec<Type>> {
    let has_types = p.eat(":");
    if has_types && p.sees("(") {
        let signature = p.function_type()?;
        return p.resolve(op, operands, &signature.inputs).map(|()| signature.results);
    }
    let mut types = if has_types { p.separated(Parser::ty)? } else { Vec::new() };
    if p.eat("->") {
        p.resolve(op, operands, &types)?;
        return if p.sees("(") { p.delimited("()", Parser::ty) } else { Ok(vec![p.ty()?]) };
    }
    op.operands.extend(operands.iter().map(|operand| operand.value));
    Ok(match short_name(op) {
        _ if op.dialect() == "check" => Vec::new(),
        "optimization_barrier" => types,
        _ => vec![types.pop().ok_or_else(|| p.expected("':'"))?],
    })
}

/// `@target(%a) {...} : ...`, or for a composite `"name" %a {...} : ...`.
fn parse_call(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let operands = if p.sees("@") {
        op.attributes.set("call_target_name", Attribute::string(p.symbol()?.as_str()));
        p.delimited("()", Parser::operand)?
    } else {
        op.attributes.set("name", Attribute::string(p.string()?));
        p.operands()?
    };
    p.op_attributes(op)?;
    p.signature(op, &operands)
}

/// `(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[1, 1]]} {...} : ...`.
fn parse_convolution(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let operands = p.delimited("()", Parser::operand)?;
    p.expect_keyword("dim_numbers")?;
    let mut numbers = String::new();
    for separator in ["=", "x", "->"] {
        p.expect(separator)?;
        numbers += &(separator.to_owned() + &p.group_text()?);
    }
    op.attributes
        .set("dimension_numbers", Attribute::Opaque(format!("#stablehlo.conv<{}>", &numbers[1..]).into()));
    [",", "window", "="].into_iter().try_for_each(|token| p.expect(token))?;
    p.delimited("{}", |p| {
        let (start, key) = (p.position(), p.name()?);
        p.expect("=")?;
        let (name, value) = match key.as_str() {
            "stride" => ("window_strides", array(&integers(p)?)),
            "lhs_dilate" => ("lhs_dilation", array(&integers(p)?)),
            "rhs_dilate" => ("rhs_dilation", array(&integers(p)?)),
            "pad" => {
                let pads = p.delimited("[]", integers)?;
                let pads = Tensor::new(&[pads.len(), 2], &pads.concat());
                ("padding", Attribute::Dense(pads.map_err(|_| p.error_at(start, "expected pairs"))?.into()))
            }
            "reverse" => {
                let flags = p.delimited("[]", |p| Ok(p.number_of(DType::Bool)?.to_string()))?;
                let colon = if flags.is_empty() { "" } else { ": " };
                ("window_reversal", Attribute::Opaque(format!("array<i1{colon}{}>", flags.join(", ")).into()))
            }
            _ => return Err(p.error_at(start, format_args!("a window has no {key}"))),
        };
        op.attributes.set(name, value);
        Ok(())
    })?;
    p.op_attributes(op)?;
    p.signature(op, &operands)
}

/// `(%x init: %0) applies stablehlo.add across dimensions = [1] : ...`, or with a `reducer` after the types.
fn parse_reduce(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let pairs = p.separated(|p| {
        p.expect("(")?;
        let input = p.operand()?;
        ["init", ":"].into_iter().try_for_each(|token| p.expect(token))?;
        let init = p.operand()?;
        p.expect(")").map(|()| (input, init))
    })?;
    let applied = if p.eat_keyword("applies") { Some(p.name()?) } else { None };
    ["across", "dimensions", "="].into_iter().try_for_each(|token| p.expect(token))?;
    op.attributes.set("dimensions", array(&integers(p)?));
    p.op_attributes(op)?;
    let (inputs, inits): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let results = p.signature(op, &[inputs, inits.clone()].concat())?;
    let region = if let Some(name) = applied {
        let (module, at): (&mut Module, _) = (&mut p.module, &op.location);
        let ty = module[inits[0].value].ty.clone();
        let region = module.add_block([ty.clone(), ty.clone()]);
        let data = OpData::new(name, &module[region].arguments, Attributes::default(), at.clone());
        let step = module.append(region, data, [ty]);
        module.append(
            region,
            OpData::new(RETURN, &module[step].results, Attributes::default(), at.clone()),
            [],
        );
        region
    } else {
        p.expect_keyword("reducer")?;
        let mut sides = [Vec::new(), Vec::new()];
        while p.sees("(") {
            let pair = p.delimited("()", |p| Ok(((p.binding()?, p.colon_type()?), p.location()?).0))?;
            sides.iter_mut().zip(pair).for_each(|(side, argument)| side.push(argument));
        }
        p.region(sides.concat())?
    };
    op.regions.push(region);
    Ok(results)
}

/// `(%carried = %first) : T cond { ... } do { ... }`.
fn parse_while(p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
    let pairs = p.delimited("()", |p| Ok((p.binding()?, p.expect("=").and_then(|()| p.operand())?)))?;
    let (names, operands): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let types = if p.eat(":") { p.separated(Parser::ty)? } else { Vec::new() };
    p.resolve(op, &operands, &types)?;
    op.attributes = p.keyword_attributes(&op.attributes)?;
    for keyword in ["cond", "do"] {
        p.expect_keyword(keyword)?;
        op.regions.push(p.region(names.iter().copied().zip(types.iter().cloned()).collect())?);
    }
    Ok(types)
}
