//! The REST interface.

mod route;
mod sample;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use formats::proto::serving::{ModelSpec, ModelVersionStatus};
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use tensor::{Code, Error, Result, bail, error};

use self::route::Action;
pub use self::sample::curl_line;
use crate::inference::{Visit, size_of_tensors};
use crate::net::{Compression, Exchange, inflate, read_body};
use crate::{Server, json, status};

const JSON: &str = "application/json";
const TEXT: &str = "text/plain";

pub fn router(server: &Arc<Server>) -> Router {
    Router::new()
        .route("/livez", get("ok\n"))
        .route("/readyz", get(readiness))
        .fallback(answer)
        .with_state(server.clone())
}

async fn readiness(State(server): State<Arc<Server>>) -> (StatusCode, &'static str) {
    match () {
        () if server.is_stopping.load(Relaxed) => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        () if server.models.newest().is_empty() => {
            (StatusCode::SERVICE_UNAVAILABLE, "no model is available\n")
        }
        () => (StatusCode::OK, "ok\n"),
    }
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> Response {
    let path = request.uri().path();
    if server.settings.metrics_path.as_deref() == Some(path) {
        return response(
            StatusCode::OK,
            TEXT,
            Exchange::of(&request).send(server.metrics.page().into(), None),
        );
    }
    if !route::is_api(path) {
        return response(StatusCode::NOT_FOUND, TEXT, "Not found. Models are under /v1/models/NAME\n");
    }
    let mut response =
        if request.method() == Method::OPTIONS { preflight(&request) } else { call(&server, request).await };
    if server.settings.flags.rest_api_enable_cors_support {
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
            (header::ACCESS_CONTROL_ALLOW_METHODS, "POST, GET"),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type"),
        ];
        response.headers_mut().extend(allowed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    }
    response
}

fn response(status: StatusCode, content_type: &'static str, body: impl Into<Body>) -> Response {
    (status, [(header::CONTENT_TYPE, HeaderValue::from_static(content_type))], body.into()).into_response()
}

fn preflight(request: &Request) -> Response {
    let origin =
        request.headers().get(header::ORIGIN).and_then(|origin| origin.to_str().ok()).unwrap_or_default();
    let is_from_a_page = origin.contains("http://") || origin.contains("https://");
    response(if is_from_a_page { StatusCode::OK } else { StatusCode::BAD_REQUEST }, JSON, ())
}

async fn call(server: &Arc<Server>, request: Request) -> Response {
    let (start, exchange) = (Instant::now(), Exchange::of(&request));
    let route = route::parse(request.method(), request.uri().path());
    // HTTP has statuses of its own for a body that is too large or too slow.
    let mut has_body = false;
    let work = async {
        let (spec, action) = route.as_ref().map_err(Error::clone)?;
        let mut visit =
            Visit { server, ticket: server.limits.admit()?, turns: &server.rest_turns, deadline: None };
        let body = body_of(request, &mut visit).await?;
        has_body = true;
        let timeout =
            u64::try_from(server.settings.flags.rest_api_timeout_in_ms).ok().filter(|&millis| millis > 0);
        visit.deadline = timeout.and_then(|millis| Instant::now().checked_add(Duration::from_millis(millis)));
        let text = match action {
            Action::Status => pretty(&statuses(server.models.statuses(spec)?)),
            Action::Metadata => pretty(&server.models.find(spec)?.metadata_json()?),
            Action::Predict => predict(&mut visit, spec, body).await?,
            Action::Examples(method) => {
                let read = server.executor.code(body.len(), || json::read_examples(&body, &mut visit.ticket));
                let ((signature, examples), ()) = (read.await?, drop(body));
                let servable = server.models.find(spec)?;
                let tasks = servable.task(*method, &signature)?;
                visit
                    .run_tasks(method.api(), &servable, &[tasks], examples, |answers| {
                        json::write_answer(&answers[0])
                    })
                    .await?
            }
        };
        Ok(exchange.send(text, Some(visit.ticket)))
    };
    let outcome = status::guarded(work).await;
    let (model, api) =
        route.as_ref().map_or(("", ""), |(spec, action)| (server.models.known(&spec.name), action.api()));
    server.metrics.count_request(model, api, "REST", status::name_of(&outcome), start.elapsed());
    outcome.map(|body| response(StatusCode::OK, JSON, body)).unwrap_or_else(|error| {
        let status = match error.code() {
            Code::ResourceExhausted if !has_body => StatusCode::PAYLOAD_TOO_LARGE,
            Code::DeadlineExceeded if !has_body => StatusCode::REQUEST_TIMEOUT,
            code => status::http(code),
        };
        response(status, JSON, format!("{{\"error\": {}}}\n", Value::from(status::message(&error))))
    })
}

async fn body_of(request: Request, visit: &mut Visit<'_>) -> Result<Vec<u8>> {
    let encoding =
        request.headers().get(header::CONTENT_ENCODING).map(|name| String::from_utf8_lossy(name.as_bytes()));
    let compression = encoding.map_or(Ok(None), |name| Compression::named(&name))?;
    let body = read_body(request.into_body(), visit, |_| Ok(None)).await?;
    match compression {
        Some(compression) => inflate(compression, &body, visit).await,
        None => Ok(body),
    }
}

async fn predict(visit: &mut Visit<'_>, spec: &ModelSpec, body: Vec<u8>) -> Result<Vec<u8>> {
    let (server, servable) = (visit.server, visit.server.models.find(spec));
    let signature = |name: &str| {
        let signature = servable.as_ref().map_err(Error::clone)?.signature(name);
        signature.ok_or_else(|| {
            let name = crate::servable::signature_name(name);
            error!(InvalidArgument, "Serving signature name: \"{name}\" not found in signature def")
        })
    };
    let inputs_of = |name: &str| Ok(signature(name)?.runner.function.inputs());
    let read = server.executor.code(body.len(), || json::read_predict(&body, inputs_of, &mut visit.ticket));
    let ((name, layout, inputs), ()) = (read.await?, drop(body));
    let (signature, Ok(servable)) = (signature(&name)?, &servable) else {
        bail!(Internal, "a signature without a model")
    };
    servable.check_predicts(signature)?;
    let outputs = visit.run("Predict", servable, signature.runner.clone(), inputs).await?;
    let write =
        || json::write_outputs(layout, signature.runner.function.outputs(), &outputs, &mut visit.ticket);
    // The text of a tensor without elements may still be long.
    let bytes = if outputs.iter().any(|output| output.is_empty()) {
        usize::MAX
    } else {
        4 * size_of_tensors(&outputs)
    };
    server.executor.code(bytes, write).await
}

fn statuses(statuses: Vec<ModelVersionStatus>) -> Value {
    let entry = |entry: ModelVersionStatus| {
        let (state, status) = (entry.state().as_str_name(), entry.status.unwrap_or_default());
        let status =
            json!({ "error_code": status::name(status.error_code), "error_message": status.error_message });
        json!({ "version": entry.version.to_string(), "state": state, "status": status })
    };
    json!({ "model_version_status": statuses.into_iter().map(entry).collect::<Value>() })
}

/// Probes search these for text such as `"state": "AVAILABLE"`.
fn pretty(value: &Value) -> Vec<u8> {
    format!("{value:#}\n").into()
}
