//! Files of many requests: prediction logs, a PredictRequest, NumPy arrays, JSON Lines or tables.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::Path;

use ferroflow::{Error, Function, Model, Result, Tensor};
use formats::proto::serving::PredictionLog;
use formats::proto::serving::input::Kind;
use formats::proto::serving::prediction_log::LogType;
use formats::{json, npy, predict};
use tables::{InputFormat, Plan};
use tensor::{bail, ensure, error};

use crate::inputs::{dtype_of, read_file};
use crate::score::Reading;

/// The rows of an array that go into one request, where the signature leaves that open.
const ROWS: usize = 8;

pub type Signatures<'a> = [(&'a str, Function)];
pub type Named = BTreeMap<String, Tensor>;

pub struct Request<'a> {
    pub signature: &'a str,
    pub function: &'a Function,
    pub inputs: Vec<Tensor>,
    /// What a log has recorded.
    pub answer: Option<Named>,
}

impl Request<'_> {
    pub fn named(&self) -> impl Iterator<Item = (&str, Tensor)> {
        self.function.inputs().iter().map(|spec| &*spec.name).zip(self.inputs.iter().cloned())
    }

    /// The inputs in the order of the same signature of another model.
    pub fn inputs_for(&self, twin: &Function) -> Result<Vec<Tensor>> {
        let mut given = vec![None; twin.inputs().len()];
        self.named()
            .try_for_each(|(name, tensor)| twin.input_index(name).map(|index| given[index] = Some(tensor)))?;
        twin.complete(given)
    }
}

/// Gives at most `limit`. A file that holds no whole requests is read as `score` would.
pub fn read<'a>(
    path: &Path,
    signatures: &'a Signatures,
    reading: &Reading,
    limit: usize,
) -> Result<Vec<Request<'a>>> {
    let rows = || {
        let (signature, function) = pick(signatures, None)?;
        let all =
            tables::read_inputs(path, &Plan::new(function.clone(), reading.settings(Some(ROWS)))?, limit)?;
        Ok(all.into_iter().map(|inputs| Request { signature, function, inputs, answer: None }).collect())
    };
    let (extension, at) =
        (path.extension().unwrap_or_default().to_ascii_lowercase(), |error: Error| error.at(path.display()));
    let mut requests: Vec<_> = match (extension.to_str(), InputFormat::of(path)) {
        (Some("npy"), _) => npy::decode(&read_file(path)?)
            .and_then(|array| from_arrays(signatures, vec![(String::new(), array)]))
            .map_err(at)?,
        (Some("npz"), _) => {
            unzipped(&read_file(path)?).and_then(|arrays| from_arrays(signatures, arrays)).map_err(at)?
        }
        (Some("pb"), _) => {
            let own = predict::decode_request(read_file(path)?).map_err(at)?;
            vec![fitted(pick(signatures, own.signature.as_deref())?, own.inputs).map_err(at)?]
        }
        (_, Some(InputFormat::JsonLines)) => from_json(signatures, &read_file(path)?)
            .map_err(at)
            .or_else(|error| rows().map_err(|_: Error| error))?,
        (_, Some(InputFormat::TfRecord)) if !holds_logs(path) => rows()?,
        (_, Some(InputFormat::TfRecord) | None) if !path.is_dir() => from_logs(signatures, path, limit)
            .map_err(|error| at(error.at("as a TFRecord of PredictionLogs")))?,
        _ => rows()?,
    };
    requests.truncate(limit);
    ensure!(!requests.is_empty(), "{}: it holds no request", path.display());
    Ok(requests)
}

fn holds_logs(path: &Path) -> bool {
    let first = formats::read_records(path).ok().and_then(|mut records| records.next()?.ok());
    first
        .and_then(|record| formats::proto::decode::<PredictionLog>(record, "").ok())
        .is_some_and(|log| log.log_type.is_some())
}

pub fn pick<'a>(signatures: &'a Signatures, name: Option<&str>) -> Result<&'a (&'a str, Function)> {
    let (wanted, names) =
        (name.unwrap_or(Model::DEFAULT_SIGNATURE), Vec::from_iter(signatures.iter().map(|own| own.0)));
    let found = signatures.iter().find(|own| own.0 == wanted || name.is_none() && names.len() == 1);
    found.ok_or_else(|| error!(NotFound, "there is no signature {wanted:?}; the signatures are {names:?}"))
}

/// An empty name stands for the only input.
fn place(function: &Function, name: &str) -> Result<usize> {
    if name.is_empty() && function.inputs().len() == 1 {
        return Ok(0);
    }
    let names = Vec::from_iter(function.inputs().iter().map(|spec| &spec.name));
    ensure!(!name.is_empty(), "the data must name the inputs {names:?}");
    function.input_index(name).or_else(|error| function.input_index(&format!("{name}:0")).map_err(|_| error))
}

fn fitted<'a>(
    (signature, function): &'a (&'a str, Function),
    inputs: impl IntoIterator<Item = (String, Tensor)>,
) -> Result<Request<'a>> {
    let mut given = vec![None; function.inputs().len()];
    for (name, tensor) in inputs {
        let index = place(function, &name)?;
        let spec = &function.inputs()[index];
        ensure!(
            spec.shape.admits(tensor.shape()),
            "input {:?} must have shape {}, got {:?}",
            spec.name,
            spec.shape,
            tensor.shape()
        );
        given[index] = Some(
            formats::convert(tensor, dtype_of(spec)?)
                .map_err(|error| error.at(format_args!("input {:?}", spec.name)))?,
        );
    }
    Ok(Request { signature, function, inputs: function.complete(given)?, answer: None })
}

fn unzipped(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let corrupt = |cause: &dyn std::fmt::Display| error!(DataLoss, "not a valid .npz archive: {cause}");
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|cause| corrupt(&cause))?;
    let (count, mut arrays) = (archive.len(), Vec::new());
    for index in 0..count {
        let (file, mut contents) = (archive.by_index(index).map_err(|cause| corrupt(&cause))?, Vec::new());
        let name = String::from_utf8_lossy(file.name_raw()).trim_end_matches(".npy").to_owned();
        file.take(crate::inputs::MAX_FILE_BYTES / count as u64)
            .read_to_end(&mut contents)
            .map_err(|cause| corrupt(&cause))?;
        let array = npy::decode(&contents).map_err(|error| error.at(format_args!("array {name:?}")))?;
        arrays.push((if count == 1 && name == "arr_0" { String::new() } else { name }, array));
    }
    Ok(arrays)
}

/// An array has the rows of an input, or with one more axis a whole input for each request.
fn from_arrays<'a>(signatures: &'a Signatures, arrays: Vec<(String, Tensor)>) -> Result<Vec<Request<'a>>> {
    let (signature, mut requests) = (pick(signatures, None)?, Vec::<Vec<_>>::new());
    for (position, (name, array)) in arrays.into_iter().enumerate() {
        let spec = &signature.1.inputs()[place(&signature.1, &name)?];
        let (Some((&count, inner)), dims) = (array.shape().split_first(), spec.shape.dims()) else {
            bail!("input {:?} needs an array, not a scalar", spec.name)
        };
        let is_stack = dims.is_some_and(|dims| dims.len() == inner.len());
        let step = if is_stack { 1 } else { dims.and_then(|dims| *dims.first()?).unwrap_or(ROWS).max(1) };
        ensure!(
            !array.is_empty() && (position == 0 || requests.len() == count.div_ceil(step)),
            "input {:?} has too few rows, or too many",
            spec.name
        );
        requests.resize(count.div_ceil(step), Vec::new());
        for (first, request) in (0..count).step_by(step).zip(&mut requests) {
            let shape = [&[step.min(count - first)], inner].concat();
            request.push((
                name.clone(),
                array.clone().subrange(first * (array.len() / count), &shape[usize::from(is_stack)..])?,
            ));
        }
    }
    requests.into_iter().map(|inputs| fitted(signature, inputs)).collect()
}

/// Each value is an object of inputs by name, or the only input.
fn from_json<'a>(signatures: &'a Signatures, text: &[u8]) -> Result<Vec<Request<'a>>> {
    let signature @ (_, function) = pick(signatures, None)?;
    let input = |name: &str, value| {
        let spec = &function.inputs()[place(function, name)?];
        let tensor = json::to_tensor(value, dtype_of(spec)?)
            .map_err(|error| error.at(format_args!("input {:?}", spec.name)))?;
        // One row may stand for a batch.
        let is_row = spec.shape.dims().is_some_and(|dims| dims.len() == tensor.rank() + 1);
        let shape = [&[1][..usize::from(is_row)], tensor.shape()].concat();
        Ok((name.into(), tensor.reshape(&shape)?))
    };
    let values = serde_json::Deserializer::from_slice(formats::without_bom(text))
        .into_iter()
        .collect::<Result<Vec<json::Value>, _>>();
    let values = values.map_err(|cause| error!(InvalidArgument, "not valid JSON: {cause}"))?;
    let request = |(index, value)| {
        let inputs: Result<Vec<_>> = match json::Value::as_object(value) {
            Some(inputs) => inputs.iter().map(|(name, value)| input(name, value)).collect(),
            None => input("", value).map(|only| vec![only]),
        };
        inputs
            .and_then(|inputs| fitted(signature, inputs))
            .map_err(|error| error.at(format_args!("request {index}")))
    };
    (1..).zip(&values).map(request).collect()
}

fn from_logs<'a>(signatures: &'a Signatures, path: &Path, limit: usize) -> Result<Vec<Request<'a>>> {
    let request = |record| match formats::proto::decode::<PredictionLog>(record, "PredictionLog")?.log_type {
        Some(LogType::PredictLog(log)) => {
            let own = predict::Request::of(log.request.unwrap_or_default())?;
            let answer = Some(predict::decode_response(log.response)?).filter(|outputs| !outputs.is_empty());
            Ok(Request { answer, ..fitted(pick(signatures, own.signature.as_deref())?, own.inputs)? })
        }
        Some(LogType::ClassifyLog(log) | LogType::RegressLog(log)) => {
            let own = log.request.unwrap_or_default();
            let name = own.model_spec.map(|spec| spec.signature_name).filter(|name| !name.is_empty());
            let Some(Kind::ExampleList(list) | Kind::ExampleListWithContext(list)) =
                own.input.and_then(|input| input.kind)
            else {
                bail!("it has no examples")
            };
            let examples =
                Vec::from_iter(list.examples.iter().map(|example| [&list.context[..], example].concat()));
            fitted(
                pick(signatures, name.as_deref())?,
                [(String::new(), Tensor::from_strings(&[examples.len()], examples)?)],
            )
        }
        _ => bail!(Unimplemented, "only logs of Predict, Classify and Regress are supported"),
    };
    let numbered = (1..=limit).zip(formats::read_records(path)?);
    numbered
        .map(|(index, record)| {
            record.and_then(request).map_err(|error| error.at(format_args!("log {index}")))
        })
        .collect()
}
