//! tfcompile's configuration, as the interface of a bundle.

use std::collections::BTreeSet;
use std::path::Path;

use compiler::import;
use formats::proto::tf2xla::config::TensorId;
use formats::proto::tf2xla::{Config, config};
use formats::proto::{self, TensorShapeProto};
use tensor::{DType, PartialShape, Result, bail, ensure, error};

use crate::{Function, Interface, Model, TensorSpec, Variable, quoted};

impl Model {
    /// The feeds and fetches of a `tf2xla.Config` as `serving_default`, and its variables. The file is text if its
    /// name ends in `.pbtxt`.
    pub fn configure(&self, config: impl AsRef<Path>) -> Result<Interface> {
        let path = config.as_ref();
        let config = proto::decode(proto::read(path, "tf2xla.Config")?, "tfcompile config");
        config.and_then(|config| self.interface_of(config)).map_err(|error| error.at(path.display()))
    }

    fn interface_of(&self, Config { feed, fetch, variable }: Config) -> Result<Interface> {
        ensure!(!fetch.is_empty(), "the config has no fetch");
        // As in tfcompile, a feed without a shape is a scalar.
        let input = |feed: config::Feed| {
            self.spec(feed.id, feed.name, feed.r#type, Some(feed.shape.unwrap_or_default()))
        };
        let output = |fetch: config::Fetch| self.spec(fetch.id, fetch.name, fetch.r#type, fetch.shape);
        let inputs = feed.into_iter().map(input).collect::<Result<Vec<_>>>()?;
        let mut outputs = fetch.into_iter().map(output).collect::<Result<Vec<_>>>()?;
        let variables =
            variable.into_iter().map(|variable| self.variable(variable)).collect::<Result<Vec<_>>>()?;
        // One tensor may be fetched twice.
        for index in 0..outputs.len() {
            if outputs[index].name == outputs[index].tensor
                && outputs[..index].iter().any(|other| other.name == outputs[index].name)
            {
                outputs[index].name += &format!(" ({index})");
            }
        }
        check_distinct("feeds", inputs.iter().map(|input| &input.name))?;
        check_distinct("fetches", outputs.iter().map(|output| &output.name))?;
        check_distinct("variables", variables.iter().map(|variable| &variable.name))?;
        let function = Function::new(self.source.clone(), inputs, outputs, None);
        Ok(Interface { signatures: vec![(Self::DEFAULT_SIGNATURE.into(), function)], variables })
    }

    fn spec(
        &self,
        id: Option<TensorId>,
        name: String,
        dtype: i32,
        shape: Option<TensorShapeProto>,
    ) -> Result<TensorSpec> {
        let TensorId { node_name, output_index } = id.unwrap_or_default();
        ensure!(!node_name.is_empty(), "a feed or a fetch has no id with a node_name");
        let tensor = format!("{node_name}:{output_index}");
        let (known, stated) = (self.source.front_end()?.describe(&tensor)?.0, stated(dtype)?);
        if let Some((known, stated)) = known.zip(stated).filter(|(known, stated)| known != stated) {
            bail!("tensor {tensor:?} is {known}, but the config says {stated}");
        }
        let shape = shape.map_or(Ok(PartialShape::UNRANKED), |shape| shape.to_partial())?;
        Ok(TensorSpec {
            name: if name.is_empty() { tensor.clone() } else { name },
            dtype: known.or(stated),
            shape,
            default: None,
            tensor,
        })
    }

    fn variable(
        &self,
        config::Variable { node_name, name, shape, r#type, readonly }: config::Variable,
    ) -> Result<Variable> {
        let all = self.source.graph().map(import::variables).transpose()?.unwrap_or_default();
        let Some((_, resource)) = all.iter().find(|(node, _)| *node == node_name) else {
            bail!(
                NotFound,
                "the graph has no variable {node_name:?}; its variables are {}",
                quoted(all.iter().map(|(node, _)| &**node))
            )
        };
        let unstated = |what| error!(InvalidArgument, "variable {node_name:?} needs {what}");
        let dtype =
            stated(r#type)?.filter(|dtype| dtype.is_plain()).ok_or_else(|| unstated("a type of numbers"))?;
        let shape = shape
            .unwrap_or_default()
            .to_partial()?
            .to_shape()
            .ok_or_else(|| unstated("a known shape"))?
            .into_vec();
        Ok(Variable {
            name: if name.is_empty() { node_name } else { name },
            resource: resource.clone(),
            dtype,
            shape,
            is_read_only: readonly,
        })
    }
}

fn stated(dtype: i32) -> Result<Option<DType>> {
    (dtype != 0).then(|| proto::dtype(dtype)).transpose()
}

fn check_distinct<'a>(kind: &str, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = BTreeSet::new();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| bail!("two {kind} are named {name:?}"))
}
