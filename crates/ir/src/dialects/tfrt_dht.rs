//! TFRT's dense host tensors, which ops change in place, and their shapes in `ts`.

use super::OpForm;

const PLAIN: &str = "operands attrs";

/// An op's name for each element type.
macro_rules! typed {
    ($stem:literal $(, $tail:literal)?) => {
        concat!("tfrt_dht.", $stem, ".{ui8,ui16,ui32,ui64,i32,i64,f32,bool,complex64,complex128}" $(, $tail)?)
    };
}

pub(super) const OPS: &[OpForm] = &[
    OpForm::declared(
        typed!("create_uninitialized_tensor", ".{0,1,2,3,4}"),
        "{shape: ints} -> !tfrt_tensor.tensor",
        "$shape attrs",
    ),
    OpForm::declared(
        typed!("fill_tensor_with_constant"),
        "!tfrt_tensor.tensor, chain {value: any} -> chain",
        "operands $value attrs",
    ),
    OpForm::declared(
        typed!("set_tensor_with_constant_values"),
        "!tfrt_tensor.tensor, chain {values: array} -> chain",
        "operands $values attrs",
    ),
    OpForm::declared(
        typed!("tensor_equal"),
        "!tfrt_tensor.tensor, !tfrt_tensor.tensor, chain -> i1, chain",
        PLAIN,
    ),
    OpForm::declared("tfrt_dht.get_tensor_shape", "!tfrt_tensor.tensor -> !ts.shape", PLAIN),
    OpForm::declared("tfrt_dht.print_tensor", "!tfrt_tensor.tensor, chain -> chain", PLAIN),
    OpForm::declared("ts.build_shape", "{value: ints} -> !ts.shape", "$value attrs"),
    OpForm::declared("ts.equal_shape", "!ts.shape, !ts.shape -> i1", PLAIN),
    OpForm::declared("ts.get_dimension", "!ts.shape, i32 -> i64", PLAIN),
    OpForm::declared("ts.get_num_elements", "!ts.shape -> i64", PLAIN),
    OpForm::declared("ts.print_shape", "!ts.shape, chain -> chain", PLAIN),
];
