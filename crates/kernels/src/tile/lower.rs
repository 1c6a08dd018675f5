//! Rewrites a program, for one way of broadcasting its inputs, into a graph of what the executor can do.

use smallvec::SmallVec;
use tensor::DType;

use super::chain::Action;
use super::loops::{self, Loop};
use super::{Operation, Program, Step};
use crate::math::{Function, slices};
use crate::reduce::Reduction;

/// How a call's tensors lie on a grid of rows and columns. A plan is made for each layout that occurs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layout {
    /// A bit for each input, and then one for the output, that varies from row to row.
    pub by_row: u32,
    pub by_column: u32,
    /// Rows are so short that a tile is treated as one long row, with broadcast operands written out.
    pub is_flat: bool,
    /// There are gaps between the rows of the tensors that vary both ways.
    pub has_gaps: bool,
    pub is_in_place: bool,
}

impl Layout {
    #[inline]
    pub fn extent(&self, tensor: usize) -> Extent {
        Extent { by_row: self.by_row >> tensor & 1 == 1, by_column: self.by_column >> tensor & 1 == 1 }
    }
}

/// The directions in which a value varies over a tile. It is computed and stored only along those.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extent {
    pub by_row: bool,
    pub by_column: bool,
}

impl Extent {
    pub const SCALAR: Self = Self { by_row: false, by_column: false };
    pub const FULL: Self = Self { by_row: true, by_column: true };

    fn union(self, other: Self) -> Self {
        Self { by_row: self.by_row | other.by_row, by_column: self.by_column | other.by_column }
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    Input(usize),
    Constant(u64),
    Link(Action),
    Function(Function),
    Loop(Loop),
    Reduce(Reduction),
    /// Copies its operand, repeating it if that has a smaller extent.
    Spread,
}

pub struct Node {
    pub kind: Kind,
    pub operands: SmallVec<[usize; 3]>,
    pub element_size: usize,
    pub extent: Extent,
    /// Whether it stays the same from one tile to the one below, and so need not be computed again.
    pub is_steady: bool,
    /// A rough time for each element, from which the number of threads follows.
    pub picos: usize,
}

/// Marks booleans that are held as 32-bit masks. Real values never have a quantized type here.
const MASK: DType = DType::QI32;

#[derive(Clone, Copy)]
struct Value {
    node: usize,
    dtype: DType,
}

struct Lowering {
    layout: Layout,
    nodes: Vec<Node>,
}

/// The nodes of a valid program, and the index of its output among them.
pub fn lower(program: &Program, layout: Layout) -> (Vec<Node>, usize) {
    let mut lowering = Lowering { layout, nodes: Vec::new() };
    let is_packed = layout.is_flat && layout.has_gaps;
    let mut values = Vec::<Value>::new();
    for (index, dtype) in program.inputs.iter().enumerate() {
        let (extent, dtype) = (layout.extent(index), dtype.storage());
        let mut node = lowering.push(Kind::Input(index), &[], dtype.size(), extent);
        if is_packed && extent == Extent::FULL {
            node = lowering.push(Kind::Spread, &[node], dtype.size(), extent);
        }
        values.push(Value { node, dtype });
    }
    for step in &program.steps {
        values.push(match step {
            Step::Constant(dtype, bits) => lowering.constant(dtype.storage(), *bits),
            Step::Apply(operation, operands) => {
                let gated = program.swish_operand(*operation, operands).map(|x| values[x]);
                let operands: Vec<_> = operands.iter().map(|&operand| values[operand]).collect();
                if let Some(x @ Value { dtype: DType::F32, .. }) = gated {
                    lowering.elementwise(Kind::Function(slices::swish), &[x], DType::F32)
                } else if *operation == Operation::Div
                    && lowering.may_multiply(program, values.len(), operands[1])
                {
                    let reciprocal = lowering.apply(Operation::Reciprocal, &operands[1..]);
                    lowering.apply(Operation::Mul, &[operands[0], reciprocal])
                } else {
                    lowering.apply(*operation, &operands)
                }
            }
        });
    }
    let mut output = lowering.unmask(values[values.len() - 1]).node;
    let (node, extent) = (&lowering.nodes[output], layout.extent(program.inputs.len()));
    assert_eq!(node.extent.union(extent), extent, "the output is smaller than the result");
    let can_write_output = match node.kind {
        Kind::Link(_) | Kind::Function(_) => true,
        Kind::Loop(_) | Kind::Reduce(_) => !layout.is_in_place,
        Kind::Input(_) | Kind::Constant(_) | Kind::Spread => false,
    };
    if !can_write_output || node.extent != extent || is_packed {
        output = lowering.push(Kind::Spread, &[output], node.element_size, extent);
    }
    lowering.nodes[output].is_steady = false;
    (lowering.nodes, output)
}

impl Lowering {
    fn push(&mut self, kind: Kind, operands: &[usize], element_size: usize, extent: Extent) -> usize {
        let is_steady = match kind {
            Kind::Input(_) => !extent.by_row,
            _ => operands.iter().all(|&operand| self.nodes[operand].is_steady),
        };
        let picos = match kind {
            Kind::Function(_) => 300,
            Kind::Loop(_) => 20 * element_size,
            Kind::Link(Action::Div | Action::Sqrt) => 150,
            _ => 35,
        };
        self.nodes.push(Node { kind, operands: operands.into(), element_size, extent, is_steady, picos });
        self.nodes.len() - 1
    }

    /// Adds an elementwise node, first spreading the operands that it cannot broadcast by itself.
    fn elementwise(&mut self, kind: Kind, operands: &[Value], dtype: DType) -> Value {
        let extent =
            operands.iter().fold(Extent::SCALAR, |all, value| all.union(self.nodes[value.node].extent));
        let mut spread = |&Value { node, dtype }: &Value| {
            let own = self.nodes[node].extent;
            let broadcasts = match kind {
                Kind::Link(_) => own == Extent::SCALAR || !self.layout.is_flat,
                _ => own.by_column && !self.layout.is_flat,
            };
            if own == extent || broadcasts {
                return node;
            }
            let is_it =
                |n: &Node| matches!(n.kind, Kind::Spread) && n.operands[0] == node && n.extent == extent;
            let found = self.nodes.iter().position(is_it);
            found.unwrap_or_else(|| self.push(Kind::Spread, &[node], dtype.size(), extent))
        };
        let operands: Vec<_> = operands.iter().map(&mut spread).collect();
        Value { node: self.push(kind, &operands, dtype.size(), extent), dtype }
    }

    fn link(&mut self, action: Action, operands: &[Value]) -> Value {
        self.elementwise(Kind::Link(action), operands, operands[0].dtype)
    }

    fn constant(&mut self, dtype: DType, bits: u64) -> Value {
        Value { node: self.push(Kind::Constant(bits), &[], dtype.size(), Extent::SCALAR), dtype }
    }

    fn link_constant(&mut self, action: Action, x: Value, constant: f32) -> Value {
        let constant = self.constant(DType::F32, constant.to_bits().into());
        self.link(action, &[x, constant])
    }

    fn known_f32(&self, value: Value) -> Option<f32> {
        let Kind::Constant(bits) = self.nodes[value.node].kind else { return None };
        (value.dtype == DType::F32).then_some(f32::from_bits(bits as u32))
    }

    /// Whether the value `quotient` may be computed with the reciprocal of a constant divisor. That can be a
    /// ULP off, which would show after `floor(49 / 49)`, so it must be exact or blurred by a function anyway.
    fn may_multiply(&self, program: &Program, quotient: usize, divisor: Value) -> bool {
        use Operation::{Erf, Erfc, Exp, Sigmoid, Tanh};
        let Some(constant) = self.known_f32(divisor) else { return false };
        let is_blurred = |step: &Step| match step {
            Step::Apply(Erf | Erfc | Exp | Sigmoid | Tanh, _) | Step::Constant(..) => true,
            Step::Apply(_, operands) => !operands.contains(&quotient),
        };
        let is_output = quotient + 1 == program.inputs.len() + program.steps.len();
        let is_power_of_two = constant.to_bits() << 9 == 0;
        constant.recip().is_normal()
            && (is_power_of_two || !is_output && program.steps.iter().all(is_blurred))
    }

    fn mask(&mut self, x: Value) -> Value {
        if x.dtype == MASK { x } else { self.elementwise(Kind::Loop(loops::BOOL_TO_MASK), &[x], MASK) }
    }

    fn unmask(&mut self, x: Value) -> Value {
        if x.dtype == MASK { self.elementwise(Kind::Loop(loops::MASK_TO_BOOL), &[x], DType::Bool) } else { x }
    }

    fn cast(&mut self, x: Value, to: DType) -> Value {
        match x.dtype {
            from if from == to => x,
            MASK if to == DType::Bool => x,
            MASK if to == DType::F32 => Value { dtype: to, ..self.link_constant(Action::And, x, 1.0) },
            MASK => {
                let x = self.unmask(x);
                self.cast(x, to)
            }
            from => match loops::cast_stopover(from, to) {
                Some(stopover) => {
                    let x = self.cast(x, stopover);
                    self.cast(x, to)
                }
                None => self.elementwise(Kind::Loop(loops::cast(from, to).expect("a valid cast")), &[x], to),
            },
        }
    }

    fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        if a.dtype == DType::F32 {
            let mask = self.mask(condition);
            let difference = self.link(Action::Xor, &[a, b]);
            let chosen = self.link(Action::And, &[difference, mask]);
            return self.link(Action::Xor, &[chosen, b]);
        }
        let operands = [condition, a, b].map(|value| self.unmask(value));
        self.elementwise(Kind::Loop(loops::select(operands[1].dtype.size())), &operands, operands[1].dtype)
    }

    fn apply(&mut self, operation: Operation, operands: &[Value]) -> Value {
        use Operation::*;
        let (x, y) = (operands[0], operands[operands.len() - 1]);
        let (dtype, working_type) = (x.dtype, loops::working_type(x.dtype));
        let has_mask = x.dtype == MASK || y.dtype == MASK;
        match operation {
            Cast(to) => self.cast(x, to.storage()),
            Select => self.select(x, operands[1], y),
            _ if working_type != dtype => {
                let widened: Vec<_> = operands.iter().map(|&value| self.cast(value, working_type)).collect();
                let result = self.apply(operation, &widened);
                if result.dtype == working_type { self.cast(result, dtype) } else { result }
            }
            Not if has_mask => self.link_constant(Action::Xor, x, f32::from_bits(!0)),
            And | Or | Xor | NotEqual if has_mask => {
                let masks = [x, y].map(|value| self.mask(value));
                let action = match operation {
                    And => Action::And,
                    Or => Action::Or,
                    _ => Action::Xor,
                };
                self.link(action, &masks)
            }
            Equal if has_mask => self.then(NotEqual, operands, Not),
            Greater => self.apply(Less, &[y, x]),
            GreaterEqual => self.apply(LessEqual, &[y, x]),
            IsNan => self.apply(NotEqual, &[x, x]),
            Rsqrt => self.then(Sqrt, operands, Reciprocal),
            Reciprocal => match self.known_f32(x) {
                Some(known) => self.constant(dtype, known.recip().to_bits().into()),
                None => {
                    let one = if dtype == DType::F32 { 1_f32.to_bits().into() } else { 1_f64.to_bits() };
                    let one = self.constant(dtype, one);
                    self.apply(Div, &[one, x])
                }
            },
            FloorDiv if dtype.is_float() => self.then(Div, operands, Floor),
            Floor | Ceil | Round if dtype.is_integer() => x,
            Square if dtype != DType::F32 => self.apply(Mul, &[x, x]),
            _ => {
                if dtype == DType::F32
                    && let Some(result) = self.apply_vector(operation, x, y)
                {
                    return result;
                }
                let function = loops::for_operation(operation, dtype).expect("a loop for a valid step");
                let result = operation.result_type(&[dtype; 2][..operands.len()]).expect("a valid step");
                let value = self.elementwise(Kind::Loop(function), operands, result);
                let is_quick = matches!(
                    operation,
                    Neg | Abs
                        | Sign
                        | Add
                        | Sub
                        | Mul
                        | Maximum
                        | Minimum
                        | Not
                        | And
                        | Or
                        | Xor
                        | ShiftLeft
                        | ShiftRight
                );
                if !is_quick && result != DType::Bool {
                    self.nodes[value.node].picos = 4000;
                }
                value
            }
        }
    }

    fn then(&mut self, first: Operation, operands: &[Value], second: Operation) -> Value {
        let result = self.apply(first, operands);
        self.apply(second, &[result])
    }

    /// The `f32` operations that have vector code.
    fn apply_vector(&mut self, operation: Operation, x: Value, y: Value) -> Option<Value> {
        use Operation::*;
        let is_number = |value| self.known_f32(value).is_some_and(|known| !known.is_nan());
        let function =
            |this: &mut Self, function: Function| this.elementwise(Kind::Function(function), &[x], x.dtype);
        let compare = |this: &mut Self, action| Value { dtype: MASK, ..this.link(action, &[x, y]) };
        Some(match operation {
            Neg => self.link_constant(Action::Xor, x, -0.0),
            Abs => self.link_constant(Action::And, x, f32::from_bits(!0 >> 1)),
            Square => self.link(Action::Square, &[x]),
            Sqrt => self.link(Action::Sqrt, &[x]),
            Add => self.link(Action::Add, &[x, y]),
            Sub => self.link(Action::Sub, &[x, y]),
            Mul => self.link(Action::Mul, &[x, y]),
            Div => self.link(Action::Div, &[x, y]),
            Maximum => self.link(if is_number(y) { Action::AtLeast } else { Action::Maximum }, &[x, y]),
            Minimum => self.link(if is_number(y) { Action::AtMost } else { Action::Minimum }, &[x, y]),
            Pow => match self.known_f32(y)? {
                1.0 => x,
                2.0 => self.link(Action::Square, &[x]),
                3.0 => {
                    let square = self.link(Action::Square, &[x]);
                    self.link(Action::Mul, &[square, x])
                }
                _ => return None,
            },
            Equal => compare(self, Action::Equal),
            NotEqual => self.then(Equal, &[x, y], Not),
            Less => compare(self, Action::Less),
            LessEqual => compare(self, Action::LessEqual),
            Exp => function(self, slices::exp),
            Expm1 => function(self, slices::expm1),
            Log => function(self, slices::log),
            Log1p => function(self, slices::log1p),
            Tanh => function(self, slices::tanh),
            Sigmoid => function(self, slices::sigmoid),
            Erf => function(self, slices::erf),
            Erfc => function(self, slices::erfc),
            Asin => function(self, slices::asin),
            Acos => function(self, slices::acos),
            Floor => function(self, slices::floor),
            Ceil => function(self, slices::ceil),
            Round => function(self, slices::round),
            RowSum => self.reduce(Reduction::Sum, x),
            RowMean => self.reduce(Reduction::Mean, x),
            RowMax => self.reduce(Reduction::Max, x),
            RowMin => self.reduce(Reduction::Min, x),
            _ => return None,
        })
    }

    fn reduce(&mut self, reduction: Reduction, x: Value) -> Value {
        let extent = self.nodes[x.node].extent;
        if !extent.by_column {
            return x;
        }
        let extent = Extent { by_column: false, ..extent };
        Value { node: self.push(Kind::Reduce(reduction), &[x.node], x.dtype.size(), extent), ..x }
    }
}
