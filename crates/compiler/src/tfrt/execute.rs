//! The three dialects that run ops by name, `corert`, `tfd` and `tfrt_fallback_async`. All run them on our
//! kernels.

use formats::proto::TensorProto;
use ir::{Attribute, Attributes, OpData};
use ops::families::control::ToBool;
use ops::families::tfrt::print::Style;
use ops::families::tfrt::{Dispatch, FirstElement, KeepValue, OpHandler, RecallValue};
use tensor::{DType, Result, Tensor, bail, ensure};

use super::attributes::{dtype_named, get, list, of_delegated, of_executed, read};
use super::build::Items;
use super::kind::{Form, Item, Kind, is_chain};
use super::{Lowering, expand, testing, unsupported};

impl Lowering<'_> {
    pub fn corert(&mut self, op: &OpData, name: &[&str], operands: &[Item]) -> Items {
        let handler_name =
            || read::<String>(&op.attributes, "op_handler_name").map(|name| format!("op handler {name:?}"));
        let result = match (name, operands) {
            (["create_null_op_handler"], _) => self.constant(Tensor::scalar(OpHandler::Null as i32)),
            (["create_logging_op_handler"], _) => self.constant(Tensor::scalar(OpHandler::Logging as i32)),
            (
                ["create_cpu_op_handler" | "create_cpu_op_handler_with_ordinal"]
                | ["create_kernel_fallback_op_handler" | "create_runtime_fallback_op_handler"],
                _,
            ) => self.constant(Tensor::scalar(OpHandler::Kernels as i32)),
            (["register_op_handler"], &[handler]) => return Ok(self.keep(handler_name()?, handler)),
            (["get_op_handler"], [_]) => self.recall(handler_name()?, Kind::of(DType::I32)),
            (["executeop"], &[handler, ref arguments @ ..])
            | (["executeop", "seq"], &[handler, _, ref arguments @ ..]) => {
                let (name, attributes) =
                    (read::<String>(&op.attributes, "op_name")?, of_executed(&op.attributes)?);
                let description = describe(arguments.len(), self.tensor_count(op), &attributes);
                self.risky(Dispatch { op: name.clone(), description }, &[handler], &[]);
                return Ok(self.execute(op, &name, &attributes, arguments));
            }
            (["create_dense_tensor", ty], []) => self.listed_tensor(op, dtype_named(ty)?)?,
            (["const_string_tensor"], []) => self.listed_tensor(op, DType::String)?,
            (["const_dense_tensor"], []) => self.constant(read(&op.attributes, "value")?),
            (["print_tensorhandle"], &[x, ..]) => return self.print("{}", &[x], x.kind.style()),
            (["tensorhandle_to_shape"], &[x, ..]) => self.shape_of(x),
            (["tensorhandle_to_ht"], &[x, ..]) => self.new_cell(x),
            (["ht_to_tensorhandle"], &[cell, ..]) => self.read_cell(cell),
            (["tensorhandle_to_int32"], &[x]) => {
                let x = self.expect(x, DType::I32)?;
                self.risky(FirstElement {}, &[x], &[Kind::of(DType::I32)])[0]
            }
            // There is one device, and one kind of tensor.
            (["transfer" | "transfer_inferred_tensortype"], &[x, ..]) => x.with_form(Form::Dense),
            (["get_dst_tensor_type" | "add_kernel_fallback_implicit_conversions"], _) => self.chain(),
            _ => return unsupported(op),
        };
        Ok(vec![result])
    }

    pub fn delegate(&mut self, op: &OpData, name: &[&str], operands: &[Item]) -> Items {
        match (name, operands) {
            (["init_eager_context"], _) => Ok(Vec::new()),
            (["delegate_kernel"], [_, arguments @ ..]) => {
                let name =
                    ["_name", "op_name", "_op_name"].iter().find_map(|key| op.attributes.get(key)?.as_str());
                let Some(name) = name else { bail!("attribute _name must name an op") };
                Ok(self.execute(op, name, &of_delegated(&op.attributes)?, arguments))
            }
            (["move_dht_to_tft"], &[cell, ..]) => Ok(vec![self.read_cell(cell)]),
            (["convert_tft_to_dht"], &[x, ..]) => Ok(vec![self.new_cell(x)]),
            (["print_tft"], &[x, ..]) => self.print("{}", &[x], Style::Delegated),
            _ => unsupported(op),
        }
    }

    pub fn fallback(&mut self, op: &OpData, name: &[&str], operands: &[Item]) -> Items {
        let executed = |l: &mut Self, arguments| {
            Ok(l.execute(
                op,
                &read::<String>(&op.attributes, "op_name")?,
                &of_executed(&op.attributes)?,
                arguments,
            ))
        };
        let resource = |index: usize| format!("resource {index}");
        match (name, operands) {
            // Each `executeop` repeats the op's name and attributes, and gets its kernel when the program is
            // loaded.
            (["createop"], [_]) => {
                let name = read::<String>(&op.attributes, "op_name")?;
                match expand::find(&name) {
                    Err(error) if name != testing::ASYNC_IDENTITY => Ok(self.fail(error.message(), 0)),
                    _ => Ok(Vec::new()),
                }
            }
            (["executeop"], arguments) | (["executeop", "seq"], [_, arguments @ ..]) => {
                executed(self, arguments)
            }
            (["executeop", "allocator"], &[allocator, ref arguments @ ..])
            | (["executeop", "seq", "allocator"], &[_, allocator, ref arguments @ ..]) => {
                self.print("Using {}", &[allocator], Style::Plain)?;
                executed(self, arguments)
            }
            (["get_test_allocator"], []) => Ok(vec![self.text("TestAllocator")?]),
            (["const_dense_tensor" | "const_string_tensor"], _) => self.corert(op, name, operands),
            (["const_tensor_proto"], []) => {
                let Attribute::String(bytes) = get(&op.attributes, "serialized_tensor_proto")? else {
                    bail!("attribute serialized_tensor_proto must be a string")
                };
                Ok(vec![self.constant(TensorProto::parse(bytes)?)])
            }
            (["set_resource"], &[_, value]) => Ok(self.keep(resource(read(&op.attributes, "index")?), value)),
            (["get_resource"], [_]) => {
                let indices = read::<Vec<usize>>(&op.attributes, "indices")?;
                Ok(indices.into_iter().map(|index| self.recall(resource(index), Kind::MIXED)).collect())
            }
            (["predicate"], [_]) => Ok(self.risky(ToBool {}, operands, &[Kind::BOOL])),
            // Registers share a tensor without contention, so there is nothing to copy.
            (["copy_if_small"], &[x]) => Ok(vec![x; op.results.len()]),
            (["corert_tensorhandle_to_fallback_tensor" | "fallback_tensor_to_corert_tensorhandle"], _) => {
                Ok(operands.iter().map(|x| x.with_form(Form::Fallback)).collect())
            }
            (["print_tensor"], &[x, ..]) => self.print("{}", &[x], Style::Debug),
            _ => unsupported(op),
        }
    }

    /// As upstream, an unknown op or a wrong attribute is an error when the op runs, and no reason to refuse
    /// the rest.
    fn execute(&mut self, op: &OpData, name: &str, attributes: &Attributes, arguments: &[Item]) -> Vec<Item> {
        let count = self.tensor_count(op);
        let built = self.test_op(name, attributes, arguments).and_then(|results| {
            let results = results.map_or_else(|| self.expand(name, attributes, arguments), Ok)?;
            ensure!(results.len() == count, "{name} has {} results, not {count}", results.len());
            Ok(results)
        });
        built.unwrap_or_else(|error| self.fail(error.message(), count))
    }

    fn tensor_count(&self, op: &OpData) -> usize {
        op.results.iter().filter(|&&result| !is_chain(&self.source[result].ty)).count()
    }

    fn listed_tensor(&mut self, op: &OpData, dtype: DType) -> Result<Item> {
        let shape = self.sizes(&op.attributes, "shape")?;
        self.shaped(list(&op.attributes, "value")?, dtype, shape)
    }

    fn keep(&mut self, name: String, value: Item) -> Vec<Item> {
        self.risky(KeepValue { name, is_per_run: false }, &[value], &[Kind::BOOL]);
        Vec::new()
    }

    fn recall(&mut self, name: String, kind: Kind) -> Item {
        self.risky(RecallValue { name, is_per_run: false }, &[], &[kind])[0]
    }
}

/// What the logging op handler says of an op.
fn describe(arguments: usize, results: usize, attributes: &Attributes) -> String {
    let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let head = format!("{}, {}", counted(arguments, "argument"), counted(results, "result"));
    if attributes.is_empty() {
        return head + ", no attributes";
    }
    let lines = attributes.iter().map(|(name, value)| {
        let elements = value.as_array().unwrap_or(std::slice::from_ref(value));
        let ints: Option<Vec<_>> = elements.iter().map(Attribute::as_int).collect();
        match (elements.first(), ints) {
            (Some(Attribute::Int(_, dtype)), Some(ints)) if value.as_array().is_some() => {
                format!("\n  '{name}' type={dtype:?} value={ints:?}")
            }
            _ => format!("\n  '{name}' value={value}"),
        }
    });
    format!("{head}, OpAttrs contains {} entries:{}", lines.len(), lines.collect::<String>())
}
