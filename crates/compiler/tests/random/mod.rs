//! Seeded random programs, optimized against unoptimized.

use std::fmt::Write;

use fastrand::Rng;
use ir::Attribute;
use libtest_mimic::{Failed, Trial};
use tensor::{Shape, Tensor};

use crate::variants::{self, Variant};

const SEEDS: u64 = 300;
const FLOATS: &str = "tensor<*xf32>";

pub fn trial() -> Trial {
    Trial::test("random::optimized_agrees_with_unoptimized", || (0..SEEDS).try_for_each(check))
}

fn check(seed: u64) -> Result<(), Failed> {
    let (text, inputs) = Generator::program(seed);
    let module = ir::parse(&text, "random.mlir")?;
    let expected = Variant::PLAIN.run(module.clone(), &inputs).map_err(|error| format!("{error}\n{text}"))?;
    for variant in Variant::all() {
        let fault = |fault: String| format!("seed {seed}, {variant:?}: {fault}\n{text}");
        let got = variant.run(module.clone(), &inputs).map_err(|error| fault(error.to_string()))?;
        got.iter()
            .zip(&expected)
            .try_for_each(|(got, expected)| variants::compare(got, expected))
            .map_err(fault)?;
    }
    Ok(())
}

/// Its name in the text, its type, and the shape that it will have.
#[derive(Clone)]
struct Value {
    name: String,
    ty: String,
    shape: Shape,
}

struct Generator {
    rng: Rng,
    body: String,
    names: usize,
    /// The floats that later ops may use.
    pool: Vec<Value>,
    inputs: Vec<Tensor>,
}

impl Generator {
    fn program(seed: u64) -> (String, Vec<Tensor>) {
        let mut g = Self {
            rng: Rng::with_seed(seed),
            body: String::new(),
            names: 0,
            pool: Vec::new(),
            inputs: Vec::new(),
        };
        let shape: Shape = (0..g.rng.usize(2..=4)).map(|_| g.rng.choice([1, 2, 3, 5, 17]).unwrap()).collect();
        let first = g.input(&shape);
        g.pool.push(first);
        for _ in 0..g.rng.usize(3..25) {
            let recent = g.pool.len().saturating_sub(g.rng.usize(1..=2));
            let value = g.step(&g.pool[recent].clone());
            g.pool.push(value);
        }
        let results = [&g.pool[g.rng.usize(..g.pool.len())].name, &g.pool[g.pool.len() - 1].name];
        let arguments: Vec<_> = (0..g.inputs.len()).map(|index| format!("%x{index}: {FLOATS}")).collect();
        let (arguments, types) = (arguments.join(", "), format!("{FLOATS}, {FLOATS}"));
        let ending = format!("func.return {}, {} : {types}", results[0], results[1]);
        (format!("func.func @main({arguments}) -> ({types}) {{\n{}{ending}\n}}", g.body), g.inputs)
    }

    fn input(&mut self, shape: &[usize]) -> Value {
        let values: Vec<_> = (0..shape.iter().product()).map(|_| self.rng.f32() * 2.0 - 1.0).collect();
        self.inputs.push(Tensor::new(shape, &values).unwrap());
        Value { name: format!("%x{}", self.inputs.len() - 1), ty: FLOATS.into(), shape: shape.into() }
    }

    fn typed(&mut self, op: &str, operands: &[&Value], attributes: &str, ty: &str, shape: &[usize]) -> Value {
        let list = |part: fn(&Value) -> &str| {
            operands.iter().map(|&value| part(value)).collect::<Vec<_>>().join(", ")
        };
        let (names, types) = (list(|value| &value.name), list(|value| &value.ty));
        self.names += 1;
        writeln!(self.body, "%{} = \"tf.{op}\"({names}) {{{attributes}}} : ({types}) -> {ty}", self.names)
            .unwrap();
        Value { name: format!("%{}", self.names), ty: ty.into(), shape: shape.into() }
    }

    fn op(&mut self, op: &str, operands: &[&Value], attributes: &str, shape: &[usize]) -> Value {
        self.typed(op, operands, attributes, FLOATS, shape)
    }

    fn integers(&mut self, shape: &[usize], values: impl IntoIterator<Item = i32>) -> Value {
        let value = Attribute::Dense(Tensor::new(shape, &Vec::from_iter(values)).unwrap().into());
        self.typed("Const", &[], &format!("value = {value}"), "tensor<*xi32>", shape)
    }

    /// A value that broadcasts to `shape`: an earlier one, or a new input.
    fn partner(&mut self, shape: &[usize]) -> Value {
        let fits = |value: &&Value| {
            value.shape.len() <= shape.len()
                && value.shape.iter().rev().zip(shape.iter().rev()).all(|(a, b)| a == b || *a == 1)
        };
        let earlier: Vec<_> = self.pool.iter().filter(fits).cloned().collect();
        if self.rng.bool() {
            return self.rng.choice(earlier).unwrap();
        }
        let suffix = &shape[self.rng.usize(..=shape.len())..];
        let shape: Shape = suffix.iter().map(|&size| if self.rng.u8(..4) == 0 { 1 } else { size }).collect();
        self.input(&shape)
    }

    fn step(&mut self, x: &Value) -> Value {
        let (mut shape, last) = (x.shape.clone(), x.shape.len() - 1);
        let axis = self.rng.usize(..=last);
        match self.rng.u8(..16) {
            0..=2 => {
                let op = self
                    .rng
                    .choice(["Tanh", "Sigmoid", "Relu", "Relu6", "Neg", "Erf", "Softmax", "Elu"])
                    .unwrap();
                self.op(op, &[x], "", &shape)
            }
            3..=7 => {
                let (op, y) = (
                    self.rng.choice(["AddV2", "Sub", "Mul", "Maximum", "Minimum"]).unwrap(),
                    self.partner(&shape),
                );
                let operands = if self.rng.bool() { [x, &y] } else { [&y, x] };
                self.op(op, &operands, "", &shape)
            }
            8 | 9 => {
                let columns = self.rng.choice([1, 4, shape[last], 19]).unwrap();
                let weights = self.input(&[std::mem::replace(&mut shape[last], columns), columns]);
                self.op("BatchMatMulV2", &[x, &weights], "", &shape)
            }
            10 | 11 => {
                let axis = self.rng.choice([axis, last]).unwrap();
                let (op, axes) =
                    (self.rng.choice(["Sum", "Mean", "Max"]).unwrap(), self.integers(&[1], [axis as i32]));
                shape[axis] = 1;
                self.op(op, &[x, &axes], "keep_dims = true", &shape)
            }
            12 => {
                let mut order: Vec<_> = (0..=last).collect();
                self.rng.shuffle(&mut order);
                let perm = self.integers(&[order.len()], order.iter().map(|&axis| axis as i32));
                self.op(
                    "Transpose",
                    &[x, &perm],
                    "",
                    &Shape::from_iter(order.iter().map(|&axis| shape[axis])),
                )
            }
            13 => {
                let sizes = self.integers(&[2], [-1, shape[last] as i32]);
                let rows = self.op("Reshape", &[x, &sizes], "", &[]);
                let weights = self.input(&[shape[last], shape[last]]);
                let product = self.op("MatMul", &[&rows, &weights], "transpose_b = true", &[]);
                let sizes = self.typed("Shape", &[x], "", "tensor<*xi32>", &[]);
                self.op("Reshape", &[&product, &sizes], "", &shape)
            }
            14 if shape.len() == 4 => {
                let filter = self.input(&[3, 2, shape[3], shape[3]]);
                let y =
                    self.op("Conv2D", &[x, &filter], "strides = [1, 1, 1, 1], padding = \"SAME\"", &shape);
                self.op("Tanh", &[&y], "", &shape)
            }
            _ => {
                let axes = self.integers(&[1], [axis as i32]);
                self.op("ReverseV2", &[x, &axes], "", &shape)
            }
        }
    }
}
