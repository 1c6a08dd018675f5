//! What each method does, from a request's bytes to a response's.

use bytes::Bytes;
use formats::proto::TensorProto;
use formats::proto::serving::inference_result::Result as Answer;
use formats::proto::serving::reload_config_response::Metric;
use formats::proto::serving::{
    ClassificationResponse, ExamplesRequest, GetModelMetadataRequest, GetModelStatusRequest,
    GetModelStatusResponse, InferenceResult, InferenceTask, ModelSpec, MultiInferenceRequest,
    MultiInferenceResponse, PredictRequest, PredictResponse, RegressionResponse, ReloadConfigRequest,
    ReloadConfigResponse, StatusProto,
};
use futures_util::future::try_join_all;
use tensor::{Result, Tensor, bail, ensure, error};

use super::decode::decode;
use super::frames::framed;
use crate::inference::{Visit, size_of_tensors};
use crate::models::{Author, config};
use crate::servable::{Method, Tasks, signature_name};
use crate::status;

#[derive(Clone, Copy)]
pub enum Rpc {
    Predict,
    Examples(Method),
    MultiInference,
    Metadata,
    Status,
    Reload,
}

impl Rpc {
    pub const BY_PATH: [(&str, Self); 7] = [
        ("/tensorflow.serving.PredictionService/Predict", Self::Predict),
        ("/tensorflow.serving.PredictionService/Classify", Self::Examples(Method::Classify)),
        ("/tensorflow.serving.PredictionService/Regress", Self::Examples(Method::Regress)),
        ("/tensorflow.serving.PredictionService/MultiInference", Self::MultiInference),
        ("/tensorflow.serving.PredictionService/GetModelMetadata", Self::Metadata),
        ("/tensorflow.serving.ModelService/GetModelStatus", Self::Status),
        ("/tensorflow.serving.ModelService/HandleReloadConfigRequest", Self::Reload),
    ];

    /// Upstream counts only these.
    pub fn counted_api(self) -> Option<&'static str> {
        match self {
            Self::Predict => Some("Predict"),
            Self::Examples(method) => Some(method.api()),
            _ => None,
        }
    }

    /// Sets `model` to the name that the request asks for, as soon as that is known.
    pub async fn answer(self, message: Bytes, visit: &mut Visit<'_>, model: &mut String) -> Result<Vec<u8>> {
        match self {
            Self::Predict => predict(message, visit, model).await,
            // Boxes keep the others out of the size of every request's task.
            Self::Examples(method) => Box::pin(examples(method, message, visit, model)).await,
            Self::MultiInference => Box::pin(multi_inference(message, visit)).await,
            Self::Metadata | Self::Status => {
                visit.server.executor.code(message.len(), || self.describe(message, visit)).await
            }
            Self::Reload => Box::pin(reload(message, visit)).await,
        }
    }

    fn describe(self, message: Bytes, visit: &mut Visit) -> Result<Vec<u8>> {
        let models = &visit.server.models;
        if let Self::Status = self {
            let request: GetModelStatusRequest = decode(message, "GetModelStatusRequest", &mut visit.ticket)?;
            return Ok(framed(&GetModelStatusResponse {
                model_version_status: models.statuses(required(&request.model_spec)?)?,
            }));
        }
        let request: GetModelMetadataRequest = decode(message, "GetModelMetadataRequest", &mut visit.ticket)?;
        let spec = required(&request.model_spec)?;
        ensure!(
            !request.metadata_field.is_empty(),
            "GetModelMetadataRequest must specify at least one metadata_field"
        );
        if let Some(field) = request.metadata_field.iter().find(|field| *field != "signature_def") {
            bail!("Metadata field {field} is not supported");
        }
        Ok(framed(&models.find(spec)?.metadata()))
    }
}

fn required(spec: &Option<ModelSpec>) -> Result<&ModelSpec> {
    spec.as_ref().ok_or_else(|| error!(InvalidArgument, "Missing ModelSpec"))
}

async fn predict(message: Bytes, visit: &mut Visit<'_>, model: &mut String) -> Result<Vec<u8>> {
    let (server, bytes) = (visit.server, message.len());
    let request: PredictRequest =
        server.executor.code(bytes / 4, || decode(message, "PredictRequest", &mut visit.ticket)).await?;
    let spec = required(&request.model_spec)?;
    model.clone_from(&spec.name);
    let servable = server.models.find(spec)?;
    let model_spec = Some(servable.spec(signature_name(&spec.signature_name)));
    // A few bytes may declare a large tensor. Filling or copying one is far quicker than decoding as much.
    let declared =
        request.inputs.values().filter_map(|input| input.tensor_bytes().ok()).fold(0, usize::saturating_add);
    let ticket = &mut visit.ticket;
    let (runner, inputs) =
        server.executor.code(declared / 8, || servable.predict(&{ request }, ticket)).await?;

    let outputs = visit.run("Predict", &servable, runner.clone(), inputs).await?;
    let (bytes, elements) = (
        size_of_tensors(&outputs),
        outputs.iter().filter(|output| !output.dtype().is_float()).map(Tensor::len),
    );
    // The outputs, their lists and the message. An integer may widen, and a string has a header.
    visit.ticket.charge(3 * bytes + 40 * elements.sum::<usize>())?;
    let is_packed = server.settings.flags.enable_serialization_as_tensor_content;
    let encode = || {
        let output = |(spec, tensor): (&ferroflow::TensorSpec, &Tensor)| {
            let mut proto =
                if is_packed { TensorProto::with_content(tensor) } else { TensorProto::with_fields(tensor) }?;
            // Quantized outputs come as plain integers.
            spec.dtype
                .filter(|dtype| dtype.storage() == tensor.dtype())
                .into_iter()
                .for_each(|dtype| proto.dtype = dtype as i32);
            Ok((spec.name.clone(), proto))
        };
        let outputs = runner.function.outputs().iter().zip(&outputs).map(output).collect::<Result<_>>()?;
        Ok(framed(&PredictResponse { outputs, model_spec }))
    };
    server.executor.code(bytes / 4, encode).await
}

async fn examples(
    method: Method,
    message: Bytes,
    visit: &mut Visit<'_>,
    model: &mut String,
) -> Result<Vec<u8>> {
    let (server, bytes) = (visit.server, message.len());
    let read = || {
        let request: ExamplesRequest = decode(message, "ExamplesRequest", &mut visit.ticket)?;
        let spec = required(&request.model_spec)?;
        model.clone_from(&spec.name);
        let servable = server.models.find(spec)?;
        let (tasks, spec) = (
            servable.task(method, &spec.signature_name)?,
            servable.spec(signature_name(&spec.signature_name)),
        );
        Tasks::examples(request.input.as_ref(), &mut visit.ticket)
            .map(|examples| (servable, tasks, Some(spec), examples))
    };
    let (servable, tasks, model_spec, examples) = server.executor.code(bytes, read).await?;
    let encode = |mut answers: Vec<Answer>| match answers.remove(0) {
        Answer::ClassificationResult(result) => {
            framed(&ClassificationResponse { result: Some(result), model_spec })
        }
        Answer::RegressionResult(result) => framed(&RegressionResponse { result: Some(result), model_spec }),
    };
    visit.run_tasks(method.api(), &servable, &[tasks], examples, encode).await
}

async fn multi_inference(message: Bytes, visit: &mut Visit<'_>) -> Result<Vec<u8>> {
    let (server, bytes) = (visit.server, message.len());
    let read = || {
        let request: MultiInferenceRequest = decode(message, "MultiInferenceRequest", &mut visit.ticket)?;
        let Some(first) = request.tasks.first() else { bail!("Inference request is empty") };
        let servable = server.models.find(required(&first.model_spec)?)?;
        let tasks = servable.tasks(&request.tasks)?;
        let spec = |task: &InferenceTask| {
            task.model_spec.as_ref().map(|spec| servable.spec(signature_name(&spec.signature_name)))
        };
        let specs: Vec<_> = request.tasks.iter().map(spec).collect();
        Tasks::examples(request.input.as_ref(), &mut visit.ticket)
            .map(|examples| (servable, tasks, specs, examples))
    };
    let (servable, tasks, specs, examples) = server.executor.code(bytes, read).await?;
    let encode = |answers: Vec<Answer>| {
        let result = |(model_spec, answer)| InferenceResult { model_spec, result: Some(answer) };
        framed(&MultiInferenceResponse { results: specs.into_iter().zip(answers).map(result).collect() })
    };
    visit.run_tasks("MultiInference", &servable, &tasks, examples, encode).await
}

/// Waits for the models that are new, and not for new versions.
async fn reload(message: Bytes, visit: &mut Visit<'_>) -> Result<Vec<u8>> {
    let server = visit.server.clone();
    let read = || decode(message, "ReloadConfigRequest", &mut visit.ticket);
    let ReloadConfigRequest { config, metric_names } = server.executor.code(usize::MAX, read).await?;
    let (metrics, list) = (server.metrics.clone(), config::from_message(config.unwrap_or_default())?);
    let before = metrics.totals(&metric_names);
    let added = tokio::task::spawn_blocking(move || server.models.apply(list, Author::Client)).await;
    let added = added.unwrap_or_else(|_| Err(status::panicked()))?;
    try_join_all(added.iter().map(|entry| entry.serving()))
        .await
        .map_err(|cause| error!(Unknown, "{}", cause.message()))?;

    let increases =
        metrics.totals(&metric_names).into_iter().zip(before).map(|(after, before)| Some(after - before));
    let metric = metric_names
        .into_iter()
        .zip(increases)
        .map(|(name, int64_value_increase)| Metric { name, int64_value_increase });
    Ok(framed(&ReloadConfigResponse { status: Some(StatusProto::default()), metric: metric.collect() }))
}
