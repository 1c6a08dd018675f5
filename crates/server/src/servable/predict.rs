//! Checks a PredictRequest against its signature, in upstream's order and words.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferroflow::TensorSpec;
use formats::proto::TensorProto;
use formats::proto::serving::PredictRequest;
use tensor::{Result, Tensor, bail, ensure, error};

use super::{Cut, Method, Servable, Signature, signature_name};
use crate::inference::Runner;
use crate::limits::Ticket;

const PREDICT: &str = "tensorflow/serving/predict";

impl Servable {
    /// The function that a request calls, and its arguments.
    pub fn predict(
        &self,
        request: &PredictRequest,
        ticket: &mut Ticket,
    ) -> Result<(Arc<Runner>, Vec<Tensor>)> {
        let name = signature_name(request.model_spec.as_ref().map_or("", |spec| &spec.signature_name));
        let Some(signature) = self.signature(name) else {
            bail!(FailedPrecondition, "Serving signature key \"{name}\" not found.")
        };
        self.check_predicts(signature)?;
        let inputs = arguments(signature.runner.function.inputs(), request, ticket)?;

        let (outputs, mut names) = (signature.runner.function.outputs(), BTreeSet::new());
        for alias in &request.output_filter {
            ensure!(
                outputs.iter().any(|output| output.name == *alias),
                "output tensor alias not found in signature: {alias} Outputs expected to be in the set {{{}}}.",
                joined(outputs.iter().map(|output| &output.name))
            );
            ensure!(names.insert(alias), "duplicate output tensor alias: {alias}");
        }
        if names.is_empty() || names.len() == outputs.len() {
            return Ok((signature.runner.clone(), inputs));
        }
        Ok((
            self.runner(Cut::Outputs {
                signature: name.into(),
                names: names.into_iter().cloned().collect(),
            })?,
            inputs,
        ))
    }

    pub fn check_predicts(&self, signature: &Signature) -> Result<()> {
        let (methods, method) =
            ([PREDICT, Method::Classify.name(), Method::Regress.name()], &*signature.def.method_name);
        ensure!(
            !self.settings.flags.enable_signature_method_name_check || methods.contains(&method),
            Internal,
            "Expected prediction signature method_name to be one of {{{}}}. Was: {method}",
            methods.join(", ")
        );
        Ok(())
    }
}

fn joined<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(String::as_str).collect::<Vec<_>>().join(",")
}

fn arguments(specs: &[TensorSpec], request: &PredictRequest, ticket: &mut Ticket) -> Result<Vec<Tensor>> {
    let (given, names) = (&request.inputs, || specs.iter().map(|spec| &spec.name));
    let extra = || joined(given.keys().filter(|key| names().all(|name| name != *key)));
    let has_defaults = || specs.iter().any(|spec| spec.default.is_some());
    ensure!(
        given.len() == specs.len() || given.len() < specs.len() && has_defaults(),
        "input size does not match signature: {}!={} len({{{}}}) != len({{{}}}). Sent extra: {{{}}}. \
         Missing but required: {{{}}}.",
        given.len(),
        specs.len(),
        joined(given.keys()),
        joined(names()),
        extra(),
        joined(names().filter(|name| !given.contains_key(*name)))
    );
    let (mut total, mut used) = (0_usize, 0);
    let mut read = |name: &str, proto: &TensorProto| {
        let unreadable = |cause: tensor::Error| {
            error!(InvalidArgument, "tensor parsing error: {name}: {}", cause.message())
        };
        let bytes = proto.tensor_bytes().map_err(unreadable)?;
        (total, used) = (total.saturating_add(bytes), used + 1);
        ticket.limits().check_size("the size that the request's tensors declare", total)?;
        ticket.charge(bytes)?;
        proto.to_tensor().map_err(|cause| {
            if cause.code() == tensor::Code::ResourceExhausted { cause } else { unreadable(cause) }
        })
    };
    let argument = |spec: &TensorSpec| match (given.get(&spec.name), &spec.default) {
        (Some(proto), _) => read(&spec.name, proto),
        (None, Some(default)) => Ok(default.clone()),
        (None, None) => bail!(
            "Signature input alias: {}(feed name: {}) not found in request and no default value provided. \
             Inputs expected to be in the set {{{}}}.",
            spec.name,
            spec.tensor(),
            joined(names())
        ),
    };
    let inputs = specs.iter().map(argument).collect::<Result<_>>()?;
    ensure!(
        used == given.len(),
        "Inputs contains invalid name: {}. Inputs expected to be in the set {{{}}}.",
        extra(),
        joined(names())
    );
    Ok(inputs)
}
