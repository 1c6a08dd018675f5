//! Short programs on scalars, such as a loop's counter and condition, for which a grid is far too much.

use smallvec::SmallVec;
use tensor::{DType, Result, error};

use super::Operation::{Cast, Greater, GreaterEqual, Less, LessEqual, Mul, Select, Square};
use super::loops::{self, Loop};
use super::{Program, Step};

/// Inputs and steps together.
const MAX_VALUES: usize = 12;

/// A program whose values each fit in a word.
pub struct ScalarKernel {
    inputs: usize,
    steps: SmallVec<[ScalarStep; 1]>,
    output_type: DType,
}

enum ScalarStep {
    Constant(u64),
    Apply(Loop, [u8; 3]),
}

impl ScalarKernel {
    /// `None` for a program that is long, or has a step without a plain loop of its own.
    pub fn new(program: &Program) -> Option<Self> {
        let types = program.value_types().ok()?;
        let fits = |dtype: &DType| dtype.is_plain() && dtype.size() <= size_of::<u64>();
        (types.len() <= MAX_VALUES && types.iter().all(fits)).then_some(())?;
        let step = |step: &Step| {
            let (operation, operands) = match step {
                Step::Constant(_, bits) => return Some(ScalarStep::Constant(*bits)),
                Step::Apply(operation, operands) => (*operation, operands),
            };
            let [x, y, z] = [0, 1, 2].map(|index| operands[index.min(operands.len() - 1)] as u8);
            let dtype = types[usize::from(z)];
            let (function, operands) = match operation {
                Cast(to) if loops::cast_stopover(dtype, to).is_none() && dtype != to => {
                    (loops::cast(dtype, to), [x; 3])
                }
                Select => (Some(loops::select(dtype.size())), [x, y, z]),
                Greater => (loops::for_operation(Less, dtype), [y, x, x]),
                GreaterEqual => (loops::for_operation(LessEqual, dtype), [y, x, x]),
                Square => (loops::for_operation(Mul, dtype), [x; 3]),
                _ => (loops::for_operation(operation, dtype), [x, y, z]),
            };
            Some(ScalarStep::Apply(function?, operands))
        };
        let steps = program.steps.iter().map(step).collect::<Option<_>>()?;
        Some(Self { inputs: program.inputs.len(), steps, output_type: *types.last()? })
    }

    #[inline]
    pub fn output_type(&self) -> DType {
        self.output_type
    }

    /// The result for the words that `input` gives, or `None` as soon as it has none.
    #[inline(always)]
    pub fn run(&self, input: impl Fn(usize) -> Option<u64>) -> Option<Result<u64>> {
        let mut values = [0_u64; MAX_VALUES];
        for (index, value) in values.iter_mut().enumerate().take(self.inputs) {
            *value = input(index)?;
        }
        let base = values.as_mut_ptr();
        for (index, step) in (self.inputs..).zip(&self.steps) {
            // SAFETY: `new` checked that there are at most `MAX_VALUES` values, that each fits in its word, and
            // that a step's operands come before it and have the types of its loop.
            unsafe {
                match *step {
                    ScalarStep::Constant(bits) => base.add(index).write(bits),
                    ScalarStep::Apply(function, operands) => {
                        let operands = operands.map(|operand| base.add(operand.into()).cast_const().cast());
                        if let Err(reason) =
                            function(crate::Isa::PORTABLE, operands, base.add(index).cast(), 1)
                        {
                            return Some(Err(error!(InvalidArgument, "{reason}")));
                        }
                    }
                }
            }
        }
        // Reading no more than was just written lets the processor forward the store.
        let last = bytemuck::bytes_of(&values[self.inputs + self.steps.len() - 1]);
        let result = match self.output_type.size() {
            1 => last[0].into(),
            4 => bytemuck::pod_read_unaligned::<u32>(&last[..4]).into(),
            _ => bytemuck::pod_read_unaligned(last),
        };
        Some(Ok(result))
    }
}
