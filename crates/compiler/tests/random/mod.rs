//! Seeded random programs with broadcasting, branches and loops, optimized against unoptimized.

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
    /// How many regions are open.
    depth: usize,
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
            depth: 0,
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
        let (names, types) = lists(operands);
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
        match self.rng.u8(..19) {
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
            16 if self.depth < 2 => self.branch(x),
            17 if self.depth < 2 => self.repeat(x),
            _ => {
                let axes = self.integers(&[1], [axis as i32]);
                self.op("ReverseV2", &[x, &axes], "", &shape)
            }
        }
    }

    /// The text of a region that computes a value of the shape of `x`, and has `end` yield it.
    fn region(&mut self, x: &Value, end: impl FnOnce(&mut Self, &Value) -> Vec<Value>) -> String {
        let (outer_body, visible) = (std::mem::take(&mut self.body), self.pool.len());
        self.depth += 1;
        let mut value = x.clone();
        self.pool.push(value.clone());
        for _ in 0..self.rng.usize(..4) {
            let next = self.step(&value);
            value = if next.shape == x.shape { next } else { value };
            self.pool.push(value.clone());
        }
        let results = end(self, &value);
        let (names, types) = lists(&Vec::from_iter(&results));
        self.depth -= 1;
        self.pool.truncate(visible);
        format!("{}\"tf.Yield\"({names}) : ({types}) -> ()\n", std::mem::replace(&mut self.body, outer_body))
    }

    fn named(&mut self, like: &Value) -> Value {
        self.names += 1;
        Value { name: format!("%{}", self.names), ..like.clone() }
    }

    /// The condition depends on a size, so it is known at compile time in some variants only.
    fn branch(&mut self, x: &Value) -> Value {
        let (size, limit) = (self.typed("Size", &[x], "", "tensor<*xi32>", &[]), self.integers(&[], [30]));
        let condition = self.typed("Less", &[&size, &limit], "", "tensor<*xi1>", &[]).name;
        let [then, otherwise] = [(); 2].map(|()| self.region(x, |_, value| vec![value.clone()]));
        let result = self.named(x);
        let regions = format!("({{\n{then}}}, {{\n{otherwise}}})");
        writeln!(
            self.body,
            "{} = \"tf.IfRegion\"({condition}) {regions} : (tensor<*xi1>) -> {FLOATS}",
            result.name
        )
        .unwrap();
        result
    }

    /// A counted loop whose two values change places on each trip.
    fn repeat(&mut self, x: &Value) -> Value {
        let trips = self.rng.i32(0..3);
        let (count, zero) = (self.integers(&[], [trips]), self.integers(&[], [0]));
        let carried = [&count, x, x];
        let header = |values: &[Value; 3]| {
            Vec::from_iter(values.iter().map(|value| format!("{}: {}", value.name, value.ty))).join(", ")
        };
        let [tested, arguments, results] = [(); 3].map(|()| carried.map(|value| self.named(value)));
        let condition =
            self.region(x, |g, _| vec![g.typed("Greater", &[&tested[0], &zero], "", "tensor<*xi1>", &[])]);
        let body = self.region(&arguments[1], |g, value| {
            let one = g.integers(&[], [1]);
            let left = g.typed("Sub", &[&arguments[0], &one], "", "tensor<*xi32>", &[]);
            vec![left, arguments[2].clone(), g.op("Tanh", &[value], "", &x.shape)]
        });
        let regions = format!(
            "({{\n^bb0({}):\n{condition}}}, {{\n^bb0({}):\n{body}}})",
            header(&tested),
            header(&arguments)
        );
        let ((operands, types), (names, _)) = (lists(&carried), lists(&results.each_ref()));
        writeln!(self.body, "{names} = \"tf.WhileRegion\"({operands}) {regions} : ({types}) -> ({types})")
            .unwrap();
        results[self.rng.usize(1..3)].clone()
    }
}

/// The names and the types, each joined by commas.
fn lists(values: &[&Value]) -> (String, String) {
    let list = |part: fn(&Value) -> &str| Vec::from_iter(values.iter().map(|&value| part(value))).join(", ");
    (list(|value| &value.name), list(|value| &value.ty))
}
