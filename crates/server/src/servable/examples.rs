//! Classify, Regress and MultiInference: serialized examples in, and scores out.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use formats::proto::serving::inference_result::Result as Answer;
use formats::proto::serving::input::Kind;
use formats::proto::serving::{
    Class, ClassificationResult, Classifications, InferenceTask, Input, Regression, RegressionResult,
};
use tensor::{DType, Result, StringsBuilder, Tensor, bail, ensure};

use super::{Cut, Servable, Signature, signature_name};
use crate::inference::Runner;
use crate::limits::Ticket;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Classify,
    Regress,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classify => "tensorflow/serving/classify",
            Self::Regress => "tensorflow/serving/regress",
        }
    }

    pub fn api(self) -> &'static str {
        match self {
            Self::Classify => "Classify",
            Self::Regress => "Regress",
        }
    }

    /// The outputs that it reads: labels, and numbers.
    fn outputs(self) -> [Option<&'static str>; 2] {
        match self {
            Self::Classify => [Some("classes"), Some("scores")],
            Self::Regress => [None, Some("outputs")],
        }
    }
}

/// One run of the graph that answers one or more signatures.
pub struct Tasks {
    pub runner: Arc<Runner>,
    /// For each task, where its labels and its numbers are among the outputs.
    parts: Vec<(Method, [Option<usize>; 2])>,
}

impl Servable {
    pub fn task(&self, method: Method, name: &str) -> Result<Tasks> {
        let name = signature_name(name);
        let Some(signature) = self.signature(name) else {
            bail!("No signature was found with the name: {name}")
        };
        self.check_suits(method, signature)?;
        let names = method.outputs().map(|key| key.filter(|key| signature.def.outputs.contains_key(*key)));
        let runner = if names.iter().flatten().count() == signature.def.outputs.len() {
            signature.runner.clone()
        } else {
            self.runner(Cut::Outputs {
                signature: name.into(),
                names: names.iter().flatten().map(|&key| key.into()).collect(),
            })?
        };
        Ok(Tasks { parts: vec![(method, names.map(|name| position(&runner, name?)))], runner })
    }

    /// One run for all, except in a bundle, which has only its signatures.
    pub fn tasks(&self, tasks: &[InferenceTask]) -> Result<Vec<Tasks>> {
        let mut apart = Vec::new();
        let (mut seen, mut feeds, mut parts) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let model =
            |task: &InferenceTask| task.model_spec.as_ref().map(|spec| spec.name.clone()).unwrap_or_default();
        for task in tasks {
            ensure!(!model(task).is_empty(), "Found ModelSpec with an empty model name.");
            ensure!(
                model(task) == model(&tasks[0]),
                "All ModelSpecs in a MultiInferenceRequest must access the same model name."
            );
            let name = signature_name(task.model_spec.as_ref().map_or("", |spec| &spec.signature_name));
            ensure!(seen.insert(name), "Duplicate evaluation of signature: {name}");
            let Some(signature) = self.signature(name) else {
                bail!("Requested signature not found in model graph: {name}")
            };
            let Some(method) = [Method::Classify, Method::Regress]
                .into_iter()
                .find(|method| method.name() == task.method_name)
            else {
                bail!(Unimplemented, "Unsupported signature method_name: {}", task.method_name)
            };
            self.check_suits(method, signature)?;
            apart.push((method, name));
            feeds.insert(signature.def.inputs["inputs"].tensor_name());
            parts.push((
                method,
                method.outputs().map(|key| Some(signature.def.outputs.get(key?)?.tensor_name())),
            ));
        }
        if !self.model.has_graph() {
            return apart.into_iter().map(|(method, name)| self.task(method, name)).collect();
        }
        let fetches: BTreeSet<_> =
            parts.iter().flat_map(|(_, names)| names.iter().flatten().copied()).collect();
        let [feeds, fetches] = [feeds, fetches].map(|names| names.into_iter().map(String::from).collect());
        let runner = self.runner(Cut::Tensors { feeds, fetches })?;
        let parts =
            parts.into_iter().map(|(method, names)| (method, names.map(|name| position(&runner, name?))));
        Ok(vec![Tasks { parts: parts.collect(), runner }])
    }

    fn check_suits(&self, method: Method, Signature { def, .. }: &Signature) -> Result<()> {
        let kind = if method == Method::Classify { "classification" } else { "regression" };
        ensure!(
            !self.settings.flags.enable_signature_method_name_check || def.method_name == method.name(),
            "Expected {kind} signature method_name to be {}. Was: {}",
            method.name(),
            def.method_name
        );
        ensure!(def.inputs.len() == 1, "Expected one input Tensor.");
        match (method, def.outputs.len()) {
            (_, 1) | (Method::Classify, 2) => {}
            (Method::Classify, count) => bail!("Expected one or two output Tensors, found {count}"),
            (Method::Regress, _) => bail!("Expected one output Tensor."),
        }
        ensure!(
            def.inputs.contains_key("inputs"),
            "No {kind} inputs found in SignatureDef: it has {:?}",
            def.inputs.keys()
        );
        let has_output = method.outputs().into_iter().flatten().any(|key| def.outputs.contains_key(key));
        match method {
            _ if has_output => Ok(()),
            Method::Regress => {
                bail!("No regression outputs found in SignatureDef: it has {:?}", def.outputs.keys())
            }
            Method::Classify => bail!(
                "Expected classification signature outputs to contain at least one of \"classes\" or \"scores\". \
                 It has {:?}",
                def.outputs.keys()
            ),
        }
    }
}

fn position(runner: &Runner, name: &str) -> Option<usize> {
    runner.function.outputs().iter().position(|output| output.name == name)
}

/// The examples, each after the context. Messages that are joined merge, so an example's own features win.
pub fn examples_tensor<'a>(
    context: &[u8],
    examples: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ticket: &mut Ticket,
) -> Result<Tensor> {
    ensure!(examples.len() > 0, "Input is empty.");
    let text: usize = examples.clone().map(|example| context.len() + example.len()).sum();
    ticket.limits().check_size("the size of the examples with their context", text)?;
    ticket.charge(text + 32 * examples.len())?;
    let (mut strings, shape) = (StringsBuilder::default(), [examples.len()]);
    strings.text.reserve_exact(text);
    for example in examples {
        strings.text.extend_from_slice(context);
        strings.push(example);
    }
    strings.finish(&shape)
}

impl Tasks {
    pub fn examples(input: Option<&Input>, ticket: &mut Ticket) -> Result<Tensor> {
        let Some(Kind::ExampleList(list) | Kind::ExampleListWithContext(list)) =
            input.and_then(|input| input.kind.as_ref())
        else {
            bail!("Input is empty.")
        };
        examples_tensor(&list.context, list.examples.iter().map(|example| &example[..]), ticket)
    }

    pub fn arguments(&self, examples: Tensor) -> Vec<Tensor> {
        vec![examples; self.runner.function.inputs().len()]
    }

    /// The answer to each task, for `count` examples.
    pub fn answers(&self, outputs: &[Tensor], count: usize) -> Result<Vec<Answer>> {
        let answer = |(method, places): &(Method, [Option<usize>; 2])| match (
            method,
            places.map(|place| outputs.get(place?)),
        ) {
            (Method::Regress, [_, Some(values)]) => regressions(values, count).map(Answer::RegressionResult),
            (Method::Classify, [classes, scores]) if classes.or(scores).is_some() => {
                classifications(classes, scores, count).map(Answer::ClassificationResult)
            }
            _ => bail!("Expected dense output Tensors, but the signature's are sparse or ragged"),
        };
        self.parts.iter().map(answer).collect()
    }
}

fn regressions(values: &Tensor, count: usize) -> Result<RegressionResult> {
    let (&[rows] | &[rows, 1]) = values.shape() else {
        bail!(
            "Expected output Tensor shape to be either [batch_size] or [batch_size, 1] but got {:?}",
            values.shape()
        )
    };
    ensure!(rows == count, "Input batch size did not match output batch size: {count} vs. {rows}");
    ensure!(values.dtype() == DType::F32, "Expected output Tensor of DT_FLOAT.  Got: {}", values.dtype());
    Ok(RegressionResult { regressions: values.values()?.iter().map(|&value| Regression { value }).collect() })
}

fn classifications(
    classes: Option<&Tensor>,
    scores: Option<&Tensor>,
    count: usize,
) -> Result<ClassificationResult> {
    let width = |tensor: &Tensor, name: &str, dtype: DType, spelled: &str| {
        let &[rows, width] = tensor.shape() else {
            bail!("Expected Tensor shape: [batch_size num_classes] but got {:?}", tensor.shape())
        };
        ensure!(tensor.dtype() == dtype, "Expected {name} Tensor of {spelled}. Got: {}", tensor.dtype());
        ensure!(rows == count, "Expected {name} output batch size of {count}. Got: {rows}");
        Ok(width)
    };
    let of_classes =
        classes.map(|classes| width(classes, "classes", DType::String, "DT_STRING")).transpose()?;
    let of_scores = scores.map(|scores| width(scores, "scores", DType::F32, "DT_FLOAT")).transpose()?;
    if let Some((a, b)) = of_classes.zip(of_scores).filter(|(a, b)| a != b) {
        bail!("Tensors class and score should match in dim_size(1). Got {a} vs. {b}");
    }
    let width = of_classes.or(of_scores).unwrap_or_default();
    let (labels, scores) =
        (classes.map(Tensor::indexed_strings).transpose()?, scores.map(Tensor::values).transpose()?);
    let class = |index: usize| Class {
        label: labels.map(|labels| Bytes::copy_from_slice(labels.get(index))).unwrap_or_default(),
        score: scores.map_or(0.0, |scores| scores[index]),
    };
    let row = |row: usize| Classifications { classes: (row * width..(row + 1) * width).map(class).collect() };
    Ok(ClassificationResult { classifications: (0..count).map(row).collect() })
}
