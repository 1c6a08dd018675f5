//! The gRPC interface: `PredictionService`, `ModelService` and health.

mod calls;
mod decode;
mod frames;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use tensor::error;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use self::calls::Rpc;
use crate::inference::{Visit, until};
use crate::net::Exchange;
use crate::{Server, status};

/// Upstream reports on the short names.
const HEALTH_NAMES: [&str; 5] = [
    "",
    "ModelService",
    "PredictionService",
    "tensorflow.serving.ModelService",
    "tensorflow.serving.PredictionService",
];

pub fn router(server: &Arc<Server>, health: &HealthReporter) -> Router {
    let mut router = Router::new();
    for (path, rpc) in Rpc::BY_PATH {
        router = router.route(path, post(move |State(server), request| answer(server, rpc, request)));
    }
    if server.settings.flags.enable_grpc_healthcheck_service {
        let service = HealthServer::new(HealthService::from_health_reporter(health.clone()))
            .max_decoding_message_size(1024);
        router = router.route_service("/grpc.health.v1.Health/{method}", service);
    }
    let unknown = async |request: Request| {
        refuse_other_protocols(&request).unwrap_or_else(|| {
            frames::failure(&error!(Unimplemented, "there is no method {}", request.uri().path()))
        })
    };
    router.fallback(unknown).with_state(server.clone())
}

pub async fn report(health: &HealthReporter, status: ServingStatus) {
    for name in HEALTH_NAMES {
        health.set_service_status(name, status).await;
    }
}

/// Ends the streams of those who watch, which would keep their connections open.
pub async fn end_reports(mut health: HealthReporter) {
    for name in HEALTH_NAMES {
        health.clear_service_status(name).await;
    }
}

/// gRPC's errors have status 200, which any other client would take for success.
fn refuse_other_protocols(request: &Request) -> Option<Response> {
    let is_grpc = request
        .headers()
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    (!is_grpc).then(|| axum::response::IntoResponse::into_response(hyper::StatusCode::UNSUPPORTED_MEDIA_TYPE))
}

async fn answer(server: Arc<Server>, rpc: Rpc, request: Request) -> Response {
    if let Some(refusal) = refuse_other_protocols(&request) {
        return refusal;
    }
    let (start, exchange, mut model) = (Instant::now(), Exchange::of(&request), String::new());
    let deadline = frames::deadline(request.headers(), start);
    let work = async {
        // The whole call has the deadline, and a batch needs to know it.
        let mut visit =
            Visit { server: &server, ticket: server.limits.admit()?, turns: &server.grpc_turns, deadline };
        let message = frames::read_message(request, &mut visit).await?;
        let framed = rpc.answer(message, &mut visit, &mut model).await?;
        frames::check_sent(&framed, server.settings.channel.most_sent)?;
        Ok(exchange.send(framed, Some(visit.ticket)))
    };
    let outcome = status::guarded(until(deadline, work)).await;
    if let Some(api) = rpc.counted_api() {
        server.metrics.count_request(
            server.models.known(&model),
            api,
            "GRPC",
            status::name_of(&outcome),
            start.elapsed(),
        );
    }
    outcome.map_or_else(|error| frames::failure(&error), frames::success)
}
