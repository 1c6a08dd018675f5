mod operations;

use std::iter::repeat_with;

use fastrand::Rng;
use tensor::DType::{self, *};
use tensor::{Result, Tensor};

use super::Operation::{self, *};
use super::{Kernel, Program, Source, Step};
use crate::samples::{assert_close, coordinates, stale, tensor_of, three_threads, values_of};
use crate::{Block, Isa};

fn evaluate(kernel: &Kernel, inputs: &[&Tensor]) -> Result<Tensor> {
    let mut out = stale(kernel.output_type(), &kernel.output_shape(inputs)?);
    let sources: Vec<_> = inputs.iter().map(|&input| Source::Tensor(input)).collect();
    kernel.run(three_threads(), &sources, &mut out).map(|()| out)
}

fn apply(isa: Isa, operation: Operation, inputs: &[&Tensor]) -> Result<Tensor> {
    let steps = vec![Step::Apply(operation, (0..inputs.len()).collect())];
    let program = Program { inputs: inputs.iter().map(|input| input.dtype()).collect(), steps };
    evaluate(&Kernel::new(&program, isa)?, inputs)
}

fn broadcast_to(tensor: &Tensor, shape: &[usize]) -> Tensor {
    let (size, mut bytes) = (tensor.dtype().size(), Vec::new());
    for flat in 0..shape.iter().product() {
        let own = coordinates(shape, flat).skip(shape.len() - tensor.rank()).zip(tensor.shape());
        let index = own.fold(0, |index, (coordinate, size)| index * size + coordinate % size);
        bytes.extend_from_slice(&tensor.bytes()[index * size..][..size]);
    }
    Tensor::from_bytes(tensor.dtype(), shape, &bytes).unwrap()
}

/// One step at a time, on operands that are written out in full. `None` if shapes do not broadcast.
fn reference(isa: Isa, program: &Program, inputs: &[Tensor]) -> Option<Tensor> {
    let mut values = inputs.to_vec();
    for step in &program.steps {
        values.push(match step {
            Step::Constant(dtype, bits) => {
                Tensor::from_bytes(*dtype, &[], &bits.to_le_bytes()[..dtype.size()]).unwrap()
            }
            Step::Apply(operation, operands) => {
                let mut shape = tensor::Shape::new();
                operands
                    .iter()
                    .all(|&operand| super::shapes::broadcast(&mut shape, values[operand].shape()))
                    .then_some(())?;
                let full: Vec<_> =
                    operands.iter().map(|&operand| broadcast_to(&values[operand], &shape)).collect();
                apply(isa, *operation, &full.iter().collect::<Vec<_>>()).unwrap()
            }
        });
    }
    values.pop()
}

fn random_tensor(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let value = || if rng.u8(..8) < if dtype == Bool { 4 } else { 1 } { 0.0 } else { rng.f64() * 8.0 - 4.0 };
    tensor_of(dtype, shape, repeat_with(value))
}

/// Its steps cannot fail, and are the same whether or not an operand is a constant.
fn random_program(rng: &mut Rng, reduces: bool) -> Program {
    let mut operations =
        [Add, Sub, Mul, Div, Add, Sub, Mul, Maximum, Minimum, Select, Select, Less, GreaterEqual].to_vec();
    operations
        .extend([Neg, Abs, Square, Rsqrt, Tanh, Sigmoid, Floor, Sign, IsNan, Equal, NotEqual, And, Or, Not]);
    operations.extend([Cast(F32), Cast(F32), Cast(I64), Cast(F16), Cast(U8), Cast(Bool)]);
    operations.extend(if reduces { &[RowSum, RowMean, RowMax, RowMin][..] } else { &[] });
    let mut inputs = vec![F32];
    inputs.extend((0..rng.usize(..5)).map(|_| rng.choice([F32, F32, F32, F32, Bool, I64, F16, U8]).unwrap()));
    let (mut types, mut steps, count) = (inputs.clone(), Vec::new(), rng.usize(1..16));
    while steps.len() < count {
        let operation = *rng.choice(&operations).unwrap();
        let mut operands: Vec<_> = (0..operation.arity()).map(|_| rng.usize(..types.len())).collect();
        if rng.u8(..4) > 0 {
            operands[rng.usize(..operation.arity())] = types.len() - 1;
        }
        let result =
            operation.result_type(&operands.iter().map(|&operand| types[operand]).collect::<Vec<_>>());
        if rng.u8(..16) == 0 {
            steps.push(Step::Constant(F32, rng.choice([0.0_f32, 0.5, -2.0]).unwrap().to_bits().into()));
            types.push(F32);
        } else if let Ok(dtype) = result
            && (operation != Div || dtype.is_float())
        {
            steps.push(Step::Apply(operation, operands));
            types.push(dtype);
        }
    }
    Program { inputs, steps }
}

fn random_shape(rng: &mut Rng) -> Vec<usize> {
    let mut shape = vec![rng.choice([0, 1, 2, 3, 5, 16, 31, 64, 128, 275, 3100]).unwrap()];
    for _ in 0..rng.usize(..4) {
        let size = rng.choice([1, 2, 3, 7, 50, 700]).unwrap();
        shape.insert(0, if size * shape.iter().product::<usize>().max(1) < 10_000 { size } else { 1 });
    }
    shape
}

#[test]
fn random_programs_match_their_steps() {
    let isas = Isa::available();
    for seed in 0..1500 {
        let (mut rng, isa) = (Rng::with_seed(seed), isas[seed as usize % isas.len()]);
        let program = random_program(&mut rng, seed % 3 != 0);
        let (kernel, full) = (Kernel::new(&program, isa).unwrap(), random_shape(&mut rng));
        let random_input = |&dtype: &DType| {
            let kept = rng.choice([0.0, 0.5, 0.5, 1.0]).unwrap();
            let sizes = &full[if rng.bool() { 0 } else { rng.usize(..full.len()) }..];
            let mut shape: Vec<_> =
                sizes.iter().map(|&size| if rng.f32() < kept { size } else { 1 }).collect();
            if rng.u8(..16) == 0 {
                *shape.last_mut().unwrap() = 4;
            }
            random_tensor(&mut rng, dtype, &shape)
        };
        let inputs: Vec<_> = program.inputs.iter().map(random_input).collect();
        let Some(expected) = reference(isa, &program, &inputs) else { continue };
        let context = (seed, isa, &program, &inputs);
        assert_close(
            &evaluate(&kernel, &inputs.iter().collect::<Vec<_>>()).unwrap(),
            &expected,
            0.0,
            context,
        );

        let is_like_output =
            |input: &Tensor| (input.dtype(), input.shape()) == (expected.dtype(), expected.shape());
        if let Some(index) = inputs.iter().position(is_like_output) {
            let mut sources: Vec<_> = inputs.iter().map(Source::Tensor).collect();
            sources[index] = Source::Output;
            let mut out = inputs[index].duplicate().unwrap();
            kernel.run(three_threads(), &sources, &mut out).unwrap();
            assert_close(&out, &expected, 0.0, ("in place", context));
        }
    }
}

#[test]
fn many_tiny_planes_match_their_steps() {
    let steps = vec![Step::Apply(Sub, vec![0, 1]), Step::Apply(Select, vec![2, 4, 0])];
    let (program, mut rng) = (Program { inputs: vec![F32, F32, Bool, I64], steps }, Rng::with_seed(0));
    let shapes: [&[usize]; 4] = [&[3000, 2, 3], &[3000, 1, 3], &[2, 1], &[7]];
    let inputs = [0, 1, 2, 3].map(|index| random_tensor(&mut rng, program.inputs[index], shapes[index]));
    let actual = evaluate(&Kernel::new(&program, Isa::PORTABLE).unwrap(), &inputs.each_ref()).unwrap();
    assert_eq!(Some(actual), reference(Isa::PORTABLE, &program, &inputs));
}

#[test]
fn blocks_match_whole_tensors() {
    let (isas, mut tested) = (Isa::available(), 0);
    for seed in 0..600 {
        let (mut rng, isa) = (Rng::with_seed(seed), isas[seed as usize % isas.len()]);
        let program = random_program(&mut rng, false);
        let (rows, columns) = rng.choice([(1, 1), (1, 40), (9, 1), (70, 5), (40, 200), (2, 3300)]).unwrap();
        let shapes: [&[usize]; 4] = [&[2, rows, columns], &[], &[columns], &[2, rows, 1]];
        let shape_of = |rng: &mut Rng, index| shapes[if index == 0 { 0 } else { rng.usize(..4) }];
        let inputs: Vec<_> = (program.inputs.iter().enumerate())
            .map(|(index, &dtype)| (shape_of(&mut rng, index), dtype))
            .collect();
        let inputs: Vec<_> =
            inputs.into_iter().map(|(shape, dtype)| random_tensor(&mut rng, dtype, shape)).collect();
        let (kernel, inputs) = (Kernel::new(&program, isa).unwrap(), inputs.iter().collect::<Vec<_>>());
        let Some(epilogue) = kernel.on_blocks(shapes[0], 1, &inputs[1..]) else { continue };
        let mut product = inputs[0].duplicate().unwrap();
        let (height, width) =
            (rng.usize(1..=2 * rows), rng.choice([columns, columns.div_ceil(3), 64]).unwrap());
        for (row, column) in (0..2 * rows)
            .step_by(height)
            .flat_map(|row| (0..columns).step_by(width).map(move |column| (row, column)))
        {
            let size = [height.min(2 * rows - row), width.min(columns - column)];
            epilogue.apply(Block::new(product.values_mut().unwrap(), columns, [row, column], size));
        }
        assert_close(&product, &evaluate(&kernel, &inputs).unwrap(), 0.0, (seed, isa, &program));
        tested += 1;
    }
    assert!(tested > 100, "{tested}");
}

#[test]
fn blocks_refuse_what_they_cannot_run() {
    let step = |operation, operands: &[usize]| Step::Apply(operation, operands.to_vec());
    let suits = |steps: &[Step], shape: &[usize]| {
        let kernel =
            Kernel::new(&Program { inputs: vec![F32; 2], steps: steps.to_vec() }, Isa::PORTABLE).unwrap();
        kernel.on_blocks(&[2, 3, 4], 1, &[&stale(F32, shape)]).is_some()
    };
    let add = [step(Add, &[0, 1])];
    assert!(suits(&add, &[1, 4]));
    assert!(!suits(&add, &[3, 4]) && !suits(&add, &[5]) && !suits(&add, &[1, 2, 3, 4]));
    assert!(!suits(&[step(Less, &[0, 1])], &[4]) && !suits(&[step(Neg, &[1])], &[4]));
    assert!(!suits(&[step(RowSum, &[0]), step(Add, &[0, 2])], &[4]));
    assert!(!suits(&[step(Cast(I32), &[0]), step(Div, &[2, 2]), step(Cast(F32), &[3])], &[4]));
}

#[test]
fn softmax_matches_f64() {
    let steps = [(RowMax, vec![0]), (Sub, vec![0, 1]), (Exp, vec![2]), (RowSum, vec![3]), (Div, vec![3, 4])];
    let program = Program {
        inputs: vec![F32],
        steps: steps.map(|(operation, operands)| Step::Apply(operation, operands)).into(),
    };
    for (isa, shape) in Isa::available()
        .into_iter()
        .flat_map(|isa| [[256, 5], [9, 128], [2, 20_001]].map(|shape| (isa, shape)))
    {
        let x = random_tensor(&mut Rng::with_seed(0), F32, &shape);
        let values = values_of(&x);
        let logarithms = values.chunks(shape[1]).flat_map(|row| {
            let sum: f64 = row.iter().map(|value| value.exp()).sum();
            row.iter().map(move |value| value - sum.ln())
        });
        let actual = values_of(&evaluate(&Kernel::new(&program, isa).unwrap(), &[&x]).unwrap());
        let actual = tensor_of(F64, &shape, actual.into_iter().map(f64::ln));
        assert_close(&actual, &tensor_of(F64, &shape, logarithms), 1e-6, (isa, shape));
    }
}

#[test]
fn factored_normalizations_match_their_steps() {
    let statistics =
        [(RowMean, &[0][..]), (Sub, &[0, 3]), (Square, &[4]), (RowMean, &[5]), (Rsqrt, &[6]), (Mul, &[7, 1])];
    let spellings: [&[(Operation, &[usize])]; 2] = [
        &[(Mul, &[0, 8]), (Mul, &[3, 8]), (Sub, &[2, 10]), (Add, &[9, 11])],
        &[(Neg, &[3]), (Mul, &[8, 9]), (Add, &[10, 2]), (Mul, &[8, 0]), (Add, &[11, 12])],
    ];
    for (spelling, columns) in
        spellings.into_iter().flat_map(|spelling| [7, 256].map(|columns| (spelling, columns)))
    {
        let steps = statistics
            .iter()
            .chain(spelling)
            .map(|&(operation, operands)| Step::Apply(operation, operands.into()));
        let (program, mut rng) =
            (Program { inputs: vec![F32; 3], steps: steps.collect() }, Rng::with_seed(0));
        assert_ne!(super::rewrite::rewrite(&program, &program.value_types().unwrap()), program);
        let inputs =
            [&[30, columns][..], &[columns], &[columns]].map(|shape| random_tensor(&mut rng, F32, shape));
        for isa in Isa::available() {
            let actual = evaluate(&Kernel::new(&program, isa).unwrap(), &inputs.each_ref()).unwrap();
            assert_close(&actual, &reference(isa, &program, &inputs).unwrap(), 2e-6, (isa, &program));
        }
    }
}

#[test]
fn constant_operands_keep_exact_results() {
    let x = tensor_of(F32, &[200], (0..).map(|multiple| f64::from(multiple * 41)));
    for (operation, constant) in
        [(Div, 41.0_f32), (Div, 0.25), (Div, 0.0), (Pow, 1.0), (Pow, 2.0), (Pow, 3.0), (Maximum, f32::NAN)]
    {
        let steps = vec![Step::Constant(F32, constant.to_bits().into()), Step::Apply(operation, vec![0, 1])];
        let program = Program { inputs: vec![F32], steps };
        let actual = evaluate(&Kernel::new(&program, Isa::PORTABLE).unwrap(), &[&x]).unwrap();
        let expected = apply(Isa::PORTABLE, operation, &[&x, &Tensor::scalar(constant)]).unwrap();
        assert_close(&actual, &expected, if operation == Pow { 2e-7 } else { 0.0 }, &program);
    }
}

#[test]
fn errors_name_their_cause() {
    let message = |operation, inputs: &[&Tensor]| {
        apply(Isa::PORTABLE, operation, inputs).unwrap_err().message().to_owned()
    };
    assert_eq!(
        message(Add, &[&stale(F32, &[2, 3]), &stale(F32, &[4])]),
        "add got incompatible shapes [2, 3] and [4]"
    );
    assert_eq!(
        message(Mul, &[&stale(F32, &[]), &stale(I32, &[])]),
        "mul needs operands of one type, but got float32 and int32"
    );
    assert_eq!(message(Exp, &[&stale(I32, &[])]), "exp does not take int32");
    let divisors = tensor_of(I64, &[100_000], (0..).map(|index| f64::from(index - 77_777)));
    assert_eq!(message(FloorMod, &[&divisors, &divisors]), "integer division by zero");
    assert!(message(Pow, &[&Tensor::scalar(2_i8), &Tensor::scalar(-1_i8)]).contains("negative"));
    let early = Program { inputs: vec![F32], steps: vec![Step::Apply(Neg, vec![1])] };
    assert!(
        Kernel::new(&early, Isa::PORTABLE).is_err()
            && Kernel::new(&Program::default(), Isa::PORTABLE).is_err()
    );
}
