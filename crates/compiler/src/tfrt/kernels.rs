//! The kernels of `tfrt` on scalars, of `ts` on shapes and of `tfrt_dht` on tensors that ops change.
//!
//! Each takes its operands as far as it needs them, and leaves the chains among its results to its caller.

use ir::{Attribute, Attributes, OpData};
use ops::AttributeValue;
use ops::families::shape::Shape;
use ops::families::tfrt::print::Style;
use ops::families::tfrt::{NewCell, ReadCell, WriteCell};
use tensor::{DType, Result, Tensor};

use super::attributes::{dtype_named, get, list, read, scalar, vector};
use super::build::Items;
use super::kind::{Form, Item, Kind, is_chain};
use super::{Lowering, unsupported};

const BINARY: &[(&str, &str)] = &[
    ("add", "AddV2"),
    ("and", "LogicalAnd"),
    ("div", "RealDiv"),
    ("equal", "Equal"),
    ("lessequal", "LessEqual"),
    ("minimum", "Minimum"),
    ("minus", "Sub"),
    ("mul", "Mul"),
    ("multiply", "Mul"),
];

impl Lowering<'_> {
    pub fn basic(&mut self, op: &OpData, name: &[&str], operands: &[Item]) -> Items {
        let result = match (name, operands) {
            (["new", "chain"] | ["merge", "chains"] | ["get_device"], _) => self.chain(),
            (["alias", "value"], [_, aliased @ ..]) => return Ok(aliased.into()),
            (["constant", ty @ ("complex64" | "complex128")], []) => {
                let [real, imaginary] = ["real", "imaginary"].map(|part| scalar(get(&op.attributes, part)?));
                let parts = [self.constant(real?), self.constant(imaginary?)];
                self.apply("Complex", &[("Tout", dtype_named(ty)?.write())], &parts)?
            }
            (["constant", ty], []) => {
                self.constant(formats::convert(scalar(get(&op.attributes, "value")?)?, dtype_named(ty)?)?)
            }
            (["print", ty @ ("complex64" | "complex128")], &[x, ..]) => {
                let part = [("Tout", if *ty == "complex64" { DType::F32 } else { DType::F64 }.write())];
                let parts = [self.apply("Real", &part, &[x])?, self.apply("Imag", &part, &[x])?];
                return self.print(&format!("{ty} = {{}}+{{}}i"), &parts, Style::Fixed);
            }
            (["print", "f16"], &[x, ..]) => {
                let bits = self.apply("Bitcast", &[("type", DType::U16.write())], &[x])?;
                return self.print("f16 = {}", &[bits], Style::Plain);
            }
            (["print", ty], &[x, ..]) => {
                let (x, label) = (self.expect(x, dtype_named(ty)?)?, ty.strip_prefix('i'));
                let label = label.map_or(ty.to_string(), |bits| format!("int{bits}"));
                return self.print(&format!("{label} = {{}}"), &[x], Style::Fixed);
            }
            (["cast", types], &[x, ..]) => {
                let Some((from, to)) = types.split_once("_to_") else { return unsupported(op) };
                let x = self.expect(x, dtype_named(from)?)?;
                self.cast(x, dtype_named(to)?)?
            }
            (["div", ty @ ("i32" | "i64")], &[x, y, ..]) => {
                let dtype = dtype_named(ty)?;
                let (x, y, zero) =
                    (self.expect(x, dtype)?, self.expect(y, dtype)?, Tensor::zeros(dtype, &[])?);
                let zero = self.constant(zero);
                let is_zero = self.arithmetic("Equal", &[y, zero])?;
                self.fail_if(is_zero, "Divide by zero");
                return ["TruncateDiv", "TruncateMod"]
                    .iter()
                    .map(|name| self.apply(name, &[], &[x, y]))
                    .collect();
            }
            ([operation, ty], &[x, y, ..]) => {
                let Some((_, name)) = BINARY.iter().find(|(known, _)| known == operation) else {
                    return unsupported(op);
                };
                let dtype = dtype_named(ty)?;
                let operands = [self.expect(x, dtype)?, self.expect(y, dtype)?];
                self.arithmetic(name, &operands)?
            }
            _ => return unsupported(op),
        };
        Ok(vec![result])
    }

    /// A shape is a vector of `int64`.
    pub fn shape(&mut self, op: &OpData, name: &[&str], operands: &[Item]) -> Items {
        let result = match (name, operands) {
            (["build_shape"], []) => self.sizes(&op.attributes, "value")?,
            (["print_shape"], &[shape, ..]) => return self.print("shape = [{}]", &[shape], Style::Plain),
            (["equal_shape"], &[first, second]) => self.same(first, second)?,
            (["get_dimension"], &[shape, index]) => self.apply("Gather", &[], &[shape, index])?,
            (["get_num_elements"], &[shape]) => self.reduce("Prod", shape)?,
            _ => return unsupported(op),
        };
        Ok(vec![result])
    }

    pub fn host_tensor(&mut self, op: &OpData, name: &[&str], operands: &[Item]) -> Items {
        let tensors =
            operands.iter().zip(&op.operands).filter(|(_, value)| !is_chain(&self.source[**value].ty));
        let held: Vec<_> = tensors.map(|(&item, _)| item).collect();
        let result = match (name, &held[..]) {
            (["create_uninitialized_tensor", ty, _], []) => {
                let operands = [
                    self.sizes(&op.attributes, "shape")?,
                    self.constant(Tensor::zeros(dtype_named(ty)?, &[])?),
                ];
                let zeros = self.apply("Fill", &[], &operands)?;
                self.new_cell(zeros)
            }
            (["fill_tensor_with_constant", ty], &[cell]) => {
                return self.overwrite(
                    cell,
                    std::slice::from_ref(get(&op.attributes, "value")?),
                    dtype_named(ty)?,
                );
            }
            (["set_tensor_with_constant_values", ty], &[cell]) => {
                return self.overwrite(cell, list(&op.attributes, "values")?, dtype_named(ty)?);
            }
            (["print_tensor"], &[cell]) => {
                let tensor = self.read_cell(cell);
                return self.print("{}", &[tensor], Style::Host);
            }
            (["print_tensor_shape"], &[cell]) => {
                let tensor = self.read_cell(cell);
                let shape = self.shape_of(tensor);
                return self.print("[{}]", &[shape], Style::Plain);
            }
            (["get_tensor_shape"], &[cell]) => {
                let tensor = self.read_cell(cell);
                self.shape_of(tensor)
            }
            (["tensor_equal", ty], &[first, second]) => {
                let [first, second] = [first, second].map(|cell| self.read_cell(cell));
                let [first, second] =
                    [self.expect(first, dtype_named(ty)?)?, self.expect(second, dtype_named(ty)?)?];
                self.same(first, second)?
            }
            _ => return unsupported(op),
        };
        Ok(vec![result])
    }

    fn overwrite(&mut self, cell: Item, elements: &[Attribute], dtype: DType) -> Items {
        let before = self.read_cell(cell);
        let before = self.expect(before, dtype)?;
        let shape = self.shape_of(before);
        let after = self.shaped(elements, dtype, shape)?;
        Ok(self.risky(WriteCell {}, &[cell, after], &[]))
    }

    pub fn new_cell(&mut self, value: Item) -> Item {
        self.risky(NewCell {}, &[value], &[value.with_form(Form::Cell).kind])[0]
    }

    pub fn read_cell(&mut self, cell: Item) -> Item {
        self.risky(ReadCell {}, &[cell], &[Kind { form: Form::Dense, ..cell.kind }])[0]
    }

    /// The shape in an attribute.
    pub fn sizes(&mut self, attributes: &Attributes, name: &str) -> Result<Item> {
        let sizes = read::<Vec<i64>>(attributes, name)?;
        Ok(self.constant(Tensor::new(&[sizes.len()], &sizes)?))
    }

    pub fn shape_of(&mut self, x: Item) -> Item {
        self.kernel(Shape { out_type: DType::I64 }, &[x], &[Kind::of(DType::I64)])[0]
    }

    /// A tensor of these elements. A lone one is repeated.
    pub fn shaped(&mut self, elements: &[Attribute], dtype: DType, shape: Item) -> Result<Item> {
        let vector = vector(elements, dtype)?;
        if elements.len() == 1 {
            let element = self.constant(vector.reshape(&[])?);
            return self.apply("Fill", &[], &[shape, element]);
        }
        let vector = self.constant(vector);
        self.apply("Reshape", &[], &[vector, shape])
    }

    pub fn flatten(&mut self, x: Item) -> Result<Item> {
        let shape = self.constant(Tensor::new(&[1], &[-1_i32])?);
        self.apply("Reshape", &[], &[x, shape])
    }

    fn reduce(&mut self, name: &str, x: Item) -> Result<Item> {
        let operands = [self.flatten(x)?, self.constant(Tensor::scalar(0_i32))];
        self.apply(name, &[], &operands)
    }

    /// Whether two tensors have the same shape and elements.
    fn same(&mut self, first: Item, second: Item) -> Result<Item> {
        let shapes = [self.shape_of(first), self.shape_of(second)];
        let ranks = [self.shape_of(shapes[0]), self.shape_of(shapes[1])];
        let mut same = self.flag(true);
        for pair in [ranks, shapes, [first, second]] {
            let equal = self.apply("Equal", &[("incompatible_shape_error", false.write())], &pair)?;
            let all = self.reduce("All", equal)?;
            same = self.arithmetic("LogicalAnd", &[same, all])?;
        }
        Ok(same)
    }
}
