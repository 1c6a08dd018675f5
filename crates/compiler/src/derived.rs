//! Attributes that follow from an op's operands and results: types and the lengths of lists. A NodeDef has
//! them and no types of values, and TensorFlow's MLIR has those types and leaves the attributes out.

use ir::{Attribute, Attributes, Module, Op, Type, Value};
use ops::{Arg, Count, OpDef};
use tensor::{DType, Result, ensure};

pub const OPERAND_SEGMENTS: &str = "operandSegmentSizes";
pub const RESULT_SEGMENTS: &str = "resultSegmentSizes";

/// How many of `count` tensors each of `args` has. Lists of unstated length share the surplus.
pub fn lengths(args: &[Arg], attributes: &Attributes, count: usize) -> Result<Vec<usize>> {
    let lens = args.iter().map(|arg| arg.len(attributes)).collect::<Result<Vec<_>>>()?;
    let (stated, open) = (lens.iter().flatten().sum(), lens.iter().filter(|len| len.is_none()).count());
    let share = count.saturating_sub(stated).checked_div(open).unwrap_or(0);
    ensure!(stated + open * share == count, "expected {stated} tensors, got {count}");
    Ok(lens.into_iter().map(|len| len.unwrap_or(share)).collect())
}

/// Adds the attributes of `args` that were left out, from the types of their tensors.
pub fn complete(args: &[Arg], attributes: &mut Attributes, dtypes: &[DType]) -> Result<()> {
    complete_lists(args, &lengths(args, attributes, dtypes.len())?, attributes, dtypes);
    Ok(())
}

fn complete_lists(args: &[Arg], lengths: &[usize], attributes: &mut Attributes, mut dtypes: &[DType]) {
    for (arg, &len) in args.iter().zip(lengths) {
        let own = dtypes.split_off(..len).unwrap_or_default();
        let mut types = own.iter().map(|&dtype| Attribute::Type(Type::Scalar(dtype)));
        if let Count::Attribute(count) = arg.count {
            attributes.set(count, Attribute::Int(len as i64, DType::I64));
        }
        if attributes.get(arg.ty).is_none() && DType::from_name(arg.ty).is_none() {
            let is_list = arg.count == Count::PerType;
            let ty = if is_list { Some(Attribute::Array(types.collect())) } else { types.next() };
            ty.into_iter().for_each(|ty| attributes.set(arg.ty, ty));
        }
    }
}

/// Gives an op all its derived attributes, in place of the sizes of its segments.
pub fn recover(module: &mut Module, op: Op, def: &OpDef) -> Result<()> {
    let dtypes = |values: &[Value]| Vec::from_iter(values.iter().filter_map(|&v| module[v].ty.dtype()));
    let data = &module[op];
    let sides = [
        ("operands", def.inputs, dtypes(&data.operands), OPERAND_SEGMENTS),
        ("results", def.outputs, dtypes(&data.results), RESULT_SEGMENTS),
    ];
    let held = data.results.first().and_then(|&result| held_by(&module[result].ty));
    let attributes = &mut module[op].attributes;
    for (side, args, dtypes, segments) in sides {
        let fits =
            |sizes: &Vec<usize>| sizes.len() == args.len() && sizes.iter().sum::<usize>() == dtypes.len();
        match attributes.remove(segments).as_ref().and_then(segment_sizes).filter(fits) {
            Some(sizes) => complete_lists(args, &sizes, attributes, &dtypes),
            None => {
                complete(args, attributes, &dtypes).map_err(|error| error.at(format_args!("its {side}")))?
            }
        }
    }
    // A new variable or list tells the type that it holds only in the type of its handle.
    if let Some((name, dtype)) = held.filter(|(name, _)| attributes.get(name).is_none())
        && (def.hints.contains(&name) || def.attributes.iter().any(|attribute| attribute.name == name))
    {
        attributes.set(name, Attribute::Type(Type::Scalar(dtype)));
    }
    Ok(())
}

fn held_by(ty: &Type) -> Option<(&'static str, DType)> {
    let Type::Tensor(tensor) = ty else { return None };
    let Type::Handle(kind, held) = &tensor.0 else { return None };
    Some((if *kind == DType::Resource { "dtype" } else { "element_dtype" }, held.first()?.dtype()?))
}

fn segment_sizes(attribute: &Attribute) -> Option<Vec<usize>> {
    let Attribute::Opaque(text) = attribute else { return None };
    let sizes = text.strip_suffix('>')?.split_once(':')?.1.split(',');
    sizes.map(|size| size.trim().parse::<u32>().ok().map(|size| size as usize)).collect()
}

pub fn segments(lengths: &[usize]) -> Attribute {
    let sizes = Vec::from_iter(lengths.iter().map(usize::to_string));
    Attribute::Opaque(format!("array<i32: {}>", sizes.join(", ")).into())
}

/// The type of the tensor at `offset` in `arg`, unless its attribute is left out.
pub fn stated(arg: &Arg, offset: usize, attributes: &Attributes) -> Option<DType> {
    DType::from_name(arg.ty).or_else(|| match attributes.get(arg.ty)? {
        Attribute::Array(types) => types.get(offset)?.as_dtype(),
        ty => ty.as_dtype(),
    })
}
