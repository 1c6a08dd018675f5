//! A command that calls a model, to print at the start.

use ferroflow::{DType, Function, Model, TensorSpec};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tensor::Tensor;

use crate::servable::Servable;

/// More would not be a line that anyone reads.
const MAX_ELEMENTS: usize = 256;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A prediction, if a small one that is made up succeeds, and else the metadata.
pub fn curl_line(origin: &str, servable: &Servable) -> String {
    let url = format!("{origin}/v1/models/{}", utf8_percent_encode(&servable.name, ESCAPED));
    let body = servable.main_signature().and_then(|(name, function)| {
        let inputs = [0, 1].into_iter().find_map(|filler| working_inputs(function, filler))?;
        Some(if name == Model::DEFAULT_SIGNATURE {
            json!({ "inputs": inputs })
        } else {
            json!({ "signature_name": name, "inputs": inputs })
        })
    });
    let words = match body {
        Some(body) => vec!["curl".into(), format!("{url}:predict"), "-d".into(), body.to_string()],
        None => vec!["curl".into(), format!("{url}/metadata")],
    };
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

fn working_inputs(function: &Function, filler: u8) -> Option<Value> {
    let made_up = |TensorSpec { dtype, shape, .. }: &TensorSpec| {
        let shape: Vec<_> = shape.dims().unwrap_or(&[None]).iter().map(|size| size.unwrap_or(1)).collect();
        let count = tensor::element_count(&shape).ok().filter(|&count| count <= MAX_ELEMENTS)?;
        match (*dtype)? {
            DType::String => Tensor::from_strings(&shape, vec![["", "a"][usize::from(filler)]; count]).ok(),
            DType::Bool => Tensor::zeros(DType::Bool, &shape).ok(),
            dtype if dtype.is_float() || dtype.is_integer() => {
                formats::convert(Tensor::new(&shape, &vec![filler; count]).ok()?, dtype).ok()
            }
            _ => None,
        }
    };
    let inputs = function.inputs().iter().map(made_up).collect::<Option<Vec<_>>>()?;
    let is_small = (1..=MAX_ELEMENTS).contains(&inputs.iter().map(Tensor::len).sum());
    // Trying it must not change what the first real request finds.
    let trial = (is_small && function.is_read_only())
        .then(|| function.with_timeout(std::time::Duration::from_secs(1)).call(&inputs))?;
    let is_writable = |output: &Tensor| !output.dtype().is_complex() && !output.dtype().holds_objects();
    trial.ok().filter(|outputs| !outputs.is_empty() && outputs.iter().all(is_writable))?;
    let member = |(spec, input): (&TensorSpec, &Tensor)| {
        Some((spec.name.clone(), formats::json::from_tensor(input).ok()?))
    };
    function.inputs().iter().zip(&inputs).map(member).collect()
}
