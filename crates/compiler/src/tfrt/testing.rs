//! The kernels and ops that exist only for TFRT's own tests, as far as they do not show its C++ internals.

use ir::{Attribute, Attributes, OpData};
use ops::families::tfrt::print::Style;
use ops::families::tfrt::testing::{AtomicAdd, CancelRun, Sleep};
use tensor::{DType, Result, Tensor};

use super::attributes::{dtype_named, get, list, read, scalar};
use super::build::Items;
use super::kind::{Form, Item};
use super::{Lowering, unsupported};

pub const CANCEL: &str = "tfrt_test.cancel";
pub const ASYNC_IDENTITY: &str = "tf.TestAsyncIdentity";
const FAILURE: &str = "something bad happened";
const LATE_FAILURE: &str = "something bad happened asynchronously";

impl Lowering<'_> {
    pub fn test_kernel(&mut self, op: &OpData, name: &[&str], operands: &[Item]) -> Items {
        self.at.is_async |= name.iter().any(|part| part.contains("async") || *part == "blocking");
        let count = op.results.len();
        match (name, operands) {
            (["print_hello"], _) => self.print("hello host executor!", &[], Style::Plain),
            (["print_string"], &[x, ..]) => self.print("string = {}", &[x], Style::Plain),
            (["print_bool"], &[_, x]) => {
                let word = self.apply("AsString", &[], &[x])?;
                self.print("{}", &[word], Style::Plain)
            }
            (["test_cost"], _) => {
                self.print(&format!("id: {}", read::<i64>(&op.attributes, "id")?), &[], Style::Plain)?;
                Ok(vec![self.constant(Tensor::scalar(0_i32))])
            }
            (["get_string"] | ["async_constant", _] | ["flat"], []) => {
                self.leaves(get(&op.attributes, "value")?)
            }
            (["append_string"], [_, _]) => Ok(vec![self.apply("StringJoin", &[], operands)?]),
            (["create_coordinate"], [_, _]) => Ok(vec![self.apply("Pack", &[], operands)?]),
            (["print_coordinate"], &[x, ..]) => self.print("({})", &[x], Style::Plain),
            (["as_chain" | "get_static_tensor_type"], _) => Ok(vec![self.chain()]),
            (["async_copy" | "async_copy_2" | "copy", ..] | ["multi_arg_result"], copied)
            | (["identity"], [_, copied @ ..]) => Ok(copied.into()),
            (["async_add", ty], _) => self.basic(op, &["add", ty], operands),
            (["count3", ty], &[x]) => {
                let steps = [1, 2, 3_i64].map(|step| {
                    let step = self.constant(formats::convert(Tensor::scalar(step), dtype_named(ty)?)?);
                    self.arithmetic("AddV2", &[x, step])
                });
                steps.into_iter().collect()
            }
            (["usleep"] | ["blocking", "usleep"], &[time]) => {
                self.risky(Sleep {}, &[time], &[]);
                self.print("Slept for {} microseconds", &[time], Style::Plain)
            }
            (["atomic", "create", "i32"], []) => {
                let zero = self.constant(Tensor::scalar(0_i32));
                Ok(vec![self.new_cell(zero)])
            }
            (["atomic", "inc", "i32"], &[cell, ..]) => {
                let one = self.constant(Tensor::scalar(1_i32));
                Ok(self.risky(AtomicAdd {}, &[cell, one], &[]))
            }
            (["atomic", "add", "i32"], &[cell, addend, ..]) => {
                Ok(self.risky(AtomicAdd {}, &[cell, addend], &[]))
            }
            (["atomic", "get", "i32"], &[cell, ..]) => {
                let value = self.read_cell(cell);
                Ok(vec![self.expect(value, DType::I32)?])
            }
            (["cancel"], _) => {
                self.kernel(CancelRun {}, &[], &[]);
                Ok(vec![self.constant(Tensor::scalar(0_i32))])
            }
            (["fail"], _) => Ok(self.fail(FAILURE, count)),
            (["error_chain"], _) => Ok(self.fail("error chain", count)),
            (["error_tensorhandle"], _) => Ok(self.fail("invalid tensorhandle", count)),
            (["report_error_async"], _) => Ok(self.fail(LATE_FAILURE, count)),
            (["report_error_concrete_async" | "report_error_indirect_async"], &[x]) => {
                self.fail_if(x, LATE_FAILURE);
                Ok(vec![x])
            }
            (["partial_fail"], []) => {
                let failed = self.guarded(&[], |l, _| Ok(l.fail(FAILURE, 1)))?;
                Ok(vec![self.constant(Tensor::scalar(1_i32)), failed[0]])
            }
            _ => unsupported(op),
        }
    }

    /// The numbers and strings in nested lists.
    fn leaves(&mut self, attribute: &Attribute) -> Items {
        let Some(items) = attribute.as_array() else { return Ok(vec![self.constant(scalar(attribute)?)]) };
        Ok(items.iter().map(|item| self.leaves(item)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The test op that an `executeop` names, if it names one.
    pub fn test_op(
        &mut self,
        name: &str,
        attributes: &Attributes,
        operands: &[Item],
    ) -> Result<Option<Vec<Item>>> {
        let name = if name == ASYNC_IDENTITY { Some("async.noop") } else { name.strip_prefix("tfrt_test.") };
        let axis = |l: &mut Self| Ok(l.constant(Tensor::scalar(read::<i64>(attributes, "axis")?)));
        let result = match (name.unwrap_or_default(), operands) {
            ("create_dense_tensor", []) => self.test_tensor(attributes, list(attributes, "values")?)?,
            ("create_from_scalar", []) => self
                .test_tensor(attributes, std::slice::from_ref(get(attributes, "value")?))?
                .with_form(Form::Filled),
            ("identity", &[x]) => x,
            ("async.noop" | "async.noop_no_md", &[x]) => {
                self.at.is_async = true;
                x
            }
            ("print", &[x]) => return self.print("{}", &[x], x.kind.style()).map(Some),
            ("error.tensor", [_]) => self.fail("error from test.error.tensor implementation", 1)[0],
            ("add", &[x, y]) => self.apply("AddV2", &[], operands)?.with_form(x.kind.join(y.kind).form),
            ("relu", [_]) => self.apply("Relu", &[], operands)?,
            ("cast", &[x]) => self.cast(x, dtype_named(&read::<String>(attributes, "type")?)?)?,
            ("equal", &[x, _]) => {
                let equal = self.apply("Equal", &[], operands)?;
                self.cast(equal, x.kind.dtype().unwrap_or(DType::I32))?
            }
            ("argmax", &[x]) => {
                let positions = axis(self).and_then(|axis| self.apply("ArgMax", &[], &[x, axis]))?;
                self.cast(positions, DType::I32)?
            }
            ("reduce_mean", &[x]) => axis(self).and_then(|axis| self.apply("Mean", &[], &[x, axis]))?,
            ("odd_collector", &[x]) => {
                let (x, one) = (self.flatten(x)?, self.constant(Tensor::scalar(1_i32)));
                let is_odd = self.apply("BitwiseAnd", &[], &[x, one])?;
                let positions = self.apply("Where", &[], &[is_odd])?;
                self.apply("GatherNd", &[], &[x, positions])?
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![result]))
    }

    fn test_tensor(&mut self, attributes: &Attributes, elements: &[Attribute]) -> Result<Item> {
        let dtype = elements.first().map(scalar).transpose()?.map_or(DType::F32, |first| first.dtype());
        let shape = self.sizes(attributes, "shape")?;
        self.shaped(elements, dtype, shape)
    }
}
