//! Looks inside a function: what it parses, whether it writes, and what each of its nodes gives.

use compiler::edit::{function_ops, ops_in};
use compiler::passes::{self, Access, Assumed, Context};
use compiler::pipeline;
use ops::families::parsing::ParseFeatures;
use ops::{AttributeValue, Declaration};
use tensor::{DType, Result, Tensor};

use crate::Function;
use crate::plans::guard_for;

impl Function {
    /// The features that it reads of `tf.Example`s.
    pub fn example_features(&self) -> Result<Vec<(String, DType)>> {
        let (source, mut features) = (self.source(), Vec::<(String, DType)>::new());
        let mut module = source.import(&self.declared_cut()?)?;
        let names = [pipeline::NORMALIZE, &["tf-convert-ref-variables", "expand", "fold-constants"]].concat();
        passes::run(&mut module, &names, &Context::new(source.target, &|_, _| Ok(Assumed::Nothing)))?;
        for data in ops_in(&module, module.body())
            .into_iter()
            .map(|op| &module[op])
            .filter(|op| op.name == ParseFeatures::NAME)
        {
            let parser = ParseFeatures::read(&data.attributes)?;
            for (&keys, dtypes) in data.operands[2..]
                .iter()
                .zip([parser.sparse_types, parser.dense_types, parser.ragged_types])
                .filter(|_| !parser.lists)
            {
                let Some(keys) =
                    module.defining_op(keys).and_then(|op| Tensor::read(module[op].attributes.get("value")?))
                else {
                    continue;
                };
                let named = keys.strings()?.map(|key| String::from_utf8_lossy(key).into_owned()).zip(dtypes);
                features.extend(Vec::from_iter(
                    named.filter(|(key, _)| features.iter().all(|known| known.0 != *key)),
                ));
            }
        }
        Ok(features)
    }

    /// Whether a call may change a variable or a table. It compiles the function to tell.
    pub fn writes_state(&self) -> Result<bool> {
        self.prepare()?;
        if self.is_read_only() {
            return Ok(false);
        }
        let (_, premises) = self.source().compile(&self.declared_cut()?, None)?;
        Ok(premises.access == Some(Access::Write) || premises.has_foreign_state)
    }

    /// Runs it once, and gives each node's results in the order in which they are computed. A loop or a branch is one node.
    pub fn trace(&self, inputs: &[Tensor]) -> Result<Vec<(String, Tensor)>> {
        let (source, cut) = (self.source(), self.cut(&guard_for(self.inputs(), inputs))?);
        let (mut module, mut nodes, mut traced) = (source.import(&cut)?, Vec::new(), Vec::new());
        passes::run(
            &mut module,
            pipeline::NORMALIZE,
            &Context::new(source.target, &|_, _| Ok(Assumed::Nothing)),
        )?;
        let main = function_ops(&module)[0];
        let ops = module[module[main].regions[0]].ops.clone();
        for data in ops
            .iter()
            .map(|&op| &module[op])
            .filter(|data| !matches!(&*data.name, "tf.VariableV2" | "tf.Variable" | "tf.HashTable"))
        {
            for &result in data
                .results
                .iter()
                .filter(|&&result| module[result].ty.dtype().is_some_and(|dtype| !dtype.holds_objects()))
            {
                nodes.push(data.location.to_string());
                traced.push(result);
            }
        }
        ops.last().into_iter().for_each(|&last| module[last].operands = traced[..].into());
        module.update_function_type(main);
        let (executable, premises) = source.compile_module(module, &cut, None)?;
        let _turn = source.state.wait_for(premises.access);
        Ok(nodes.into_iter().zip(executable.run(inputs, source.target.threads)?).collect())
    }
}
