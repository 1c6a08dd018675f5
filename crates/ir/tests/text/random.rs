use fastrand::Rng;
use ferroflow_ir::{
    Attribute, Attributes, Block, FunctionType, Location, Module, Name, OpData, Style, Type, Value,
};
use tensor::{DType, PartialShape, Tensor};

use crate::{PROGRAMS, assert_prints_a_fixed_point, read};

fn several<T>(rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..4)).map(|_| make(rng)).collect()
}

fn name(rng: &mut Rng) -> Name {
    several(rng, |rng| *rng.choice(&["a", "_", "1", ".", " ", "é", "\"", "\\", "\n", ":"]).unwrap())
        .concat()
        .into()
}

fn shape(rng: &mut Rng) -> PartialShape {
    let dims = several(rng, |rng| rng.bool().then(|| rng.usize(..20)));
    if rng.u8(..4) == 0 { PartialShape::UNRANKED } else { dims.into_iter().collect() }
}

fn ty(rng: &mut Rng, depth: u8) -> Type {
    let dtype = *rng.choice(DType::ALL).unwrap();
    let inner = |rng: &mut Rng| ty(rng, depth - 1);
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => Type::Scalar(dtype),
        1 => Type::tensor(dtype, shape(rng)),
        2 => Type::Tensor((Type::Reference(dtype), shape(rng)).into()),
        3 => Type::CONTROL,
        4 => Type::Tensor((Type::Handle(DType::Variant, [inner(rng)].into()), shape(rng)).into()),
        _ => {
            Type::Function(FunctionType { inputs: several(rng, inner), results: several(rng, inner) }.into())
        }
    }
}

/// Its elements have random bits, so floats come with any exponent, and NaNs with any payload.
fn dense(rng: &mut Rng) -> Tensor {
    let (dtype, shape) = (*rng.choice(DType::ALL).unwrap(), several(rng, |rng| rng.usize(..9)));
    let count = shape.iter().product::<usize>();
    if matches!(dtype, DType::String | DType::Resource | DType::Variant) {
        return Tensor::from_strings(&shape, (0..count).map(|_| name(rng).to_string())).unwrap();
    }
    let largest = if dtype == DType::Bool { 1 } else { u8::MAX };
    let period = dtype.size() * if rng.u8(..4) == 0 { 1 } else { count };
    let bytes: Vec<_> = (0..period).map(|_| rng.u8(..=largest)).collect();
    let bytes: Vec<_> = bytes.into_iter().cycle().take(count * dtype.size()).collect();
    Tensor::from_bytes(dtype, &shape, &bytes).unwrap()
}

fn attribute(rng: &mut Rng, depth: u8) -> Attribute {
    match rng.u8(..if depth == 0 { 13 } else { 16 }) {
        0 => Attribute::Unit,
        1 => Attribute::Bool(rng.bool()),
        2 => Attribute::Int(rng.i64(..), if rng.bool() { DType::I64 } else { DType::U64 }),
        3 => Attribute::Int(rng.i16(..).into(), DType::I16),
        4 => Attribute::Float(rng.u64(..), DType::F64),
        5 => Attribute::float((rng.f32() - 0.5).into(), DType::F32),
        6 => Attribute::string(several(rng, |rng| rng.u8(..))),
        7 => Attribute::Type(ty(rng, 2)),
        8 => Attribute::Shape(shape(rng)),
        9 => Attribute::Symbol(name(rng)),
        10..=12 => Attribute::Dense(dense(rng).into()),
        13 => Attribute::Func(name(rng), attributes(rng, depth - 1)),
        14 => Attribute::Array(several(rng, |rng| attribute(rng, depth - 1)).into()),
        _ => Attribute::Dictionary(attributes(rng, depth - 1)),
    }
}

fn attributes(rng: &mut Rng, depth: u8) -> Attributes {
    several(rng, |rng| (name(rng), attribute(rng, depth))).into_iter().collect()
}

fn block(rng: &mut Rng, module: &mut Module, mut visible: Vec<Value>, depth: u8) -> Block {
    let block = module.add_block(several(rng, |rng| ty(rng, 1)));
    visible.extend(&module[block].arguments);
    for _ in 0..rng.u8(..5) {
        let operands: Vec<_> =
            several(rng, |rng| rng.choice(&visible).copied()).into_iter().flatten().collect();
        let location = Location::Node { op: "Op".into(), name: name(rng) };
        let mut data = OpData::new(format!("any.{}", name(rng)), &operands, attributes(rng, 2), location);
        for _ in 0..rng.u8(..=depth) {
            data.regions.push(self::block(rng, module, visible.clone(), depth - 1));
        }
        let op = module.append(block, data, several(rng, |rng| ty(rng, 1)));
        visible.extend(&module[op].results);
    }
    block
}

/// All that an op holds but its ids, so that a printer and a parser that lose the same thing are caught.
fn contents(module: &Module) -> Vec<(Name, FunctionType, Attributes, Option<Location>)> {
    let mut ops = Vec::new();
    module.walk(module.body(), &mut |op| {
        let op = &module[op];
        let node = Some(op.location.clone()).filter(|location| matches!(location, Location::Node { .. }));
        ops.push((op.name.clone(), module.signature(op), op.attributes.clone(), node));
    });
    ops
}

#[test]
fn random_modules_are_read_back_exactly() {
    for seed in 0..200 {
        let (rng, mut module) = (&mut Rng::with_seed(seed), Module::default());
        let body = block(rng, &mut module, Vec::new(), 2);
        let data =
            OpData::new(Module::RETURN, &module[body].arguments, Attributes::default(), Location::Unknown);
        module.append(body, data, []);
        module.add_function(&name(rng), body);
        let again =
            read(&module.to_string_with_locations()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(contents(&again), contents(&module), "seed {seed}");
        assert_eq!(again.to_string(), module.to_string(), "seed {seed}");
    }
}

/// Cuts, swaps and repeats pieces of valid programs, in their custom and their generic forms.
#[test]
fn mutated_programs_are_refused_or_read_back() {
    let (mut rng, mut parsed) = (Rng::with_seed(1), 0);
    let mut programs = PROGRAMS.map(str::to_owned).to_vec();
    programs.push(read(PROGRAMS[2]).unwrap().to_string_with_locations().replace("test.mlir", "é"));
    programs.push(in_generic_form(PROGRAMS[1]));
    for _ in 0..6000 {
        let program = rng.choice(&programs).unwrap();
        let mut pieces: Vec<_> = program.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
        for _ in 0..rng.u8(1..3) {
            let [at, other] = [(); 2].map(|()| rng.usize(..pieces.len()));
            match rng.u8(..8) {
                0 => pieces.truncate(at + 1),
                1 | 2 => pieces[at] = "",
                3 => pieces.swap(at, other),
                4 => pieces.insert(at, pieces[other]),
                _ => pieces[at] = pieces[other],
            }
        }
        let result = ferroflow_ir::parse(&pieces.concat(), "test.mlir").and_then(|module| {
            parsed += 1;
            assert_prints_a_fixed_point(&module);
            ferroflow_ir::verify(&module)
        });
        assert!(result.err().is_none_or(|error| error.message().contains(':')));
    }
    assert!(parsed > 200, "only {parsed} mutants got past the parser");
}

fn in_generic_form(program: &str) -> String {
    read(program).unwrap().to_text(Style { generic: true, locations: true })
}

/// The printer and the verifier also take ops that no custom syntax could spell.
#[test]
fn ops_with_the_wrong_name_are_printed_and_verified() {
    for (index, step) in [(1, 1), (4, 7), (5, 11)] {
        swap_names(&in_generic_form(PROGRAMS[index]), step);
    }
}

/// Tries every `step`-th pair of op names.
fn swap_names(generic: &str, step: usize) {
    let is_op = |piece: &&str| generic.contains(&format!("\"{piece}\"("));
    let mut names: Vec<_> = generic.split('"').filter(is_op).chain([Module::NAME, Module::CALL]).collect();
    names.sort_unstable();
    names.dedup();
    for (old, new) in names.iter().flat_map(|old| names.iter().map(move |new| (old, new))).step_by(step) {
        let text = generic.replacen(&format!("\"{old}\""), &format!("\"{new}\""), 1);
        let module = ferroflow_ir::parse(&text, "test.mlir").unwrap();
        assert_prints_a_fixed_point(&module);
        if let Err(error) = ferroflow_ir::verify(&module) {
            assert!(error.message().starts_with("test.mlir:"), "{error}");
        }
    }
}
