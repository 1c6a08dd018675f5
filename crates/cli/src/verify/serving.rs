//! Calls `Predict` on a TF Serving, over gRPC.

use std::time::Duration;

use bytes::Bytes;
use ferroflow::{Code, Error, Result};
use formats::predict;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tensor::{ensure, error};
use tokio::runtime::{Builder, Runtime};

use crate::requests::{Named, Request};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    pub address: String,
    model: String,
    runtime: Runtime,
    sender: SendRequest<Full<Bytes>>,
}

fn wait<T>(
    runtime: &Runtime,
    address: &str,
    work: impl Future<Output = Result<T, Box<dyn std::error::Error>>>,
) -> Result<T> {
    let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await? });
    outcome.map_err(|cause| {
        error!(Unavailable, "{address} does not answer in gRPC (TF Serving's --port): {cause}")
    })
}

impl Server {
    pub fn connect(address: &str, model: &str) -> Result<Self> {
        ensure!(
            address.contains(':') && !address.contains('/'),
            "--against must be tensorflow, recorded or HOST:PORT, got {address:?}"
        );
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|cause| error!(ResourceExhausted, "{cause}"))?;
        let sender = wait(&runtime, address, async {
            let stream = tokio::net::TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            Ok(sender)
        })?;
        Ok(Self { address: address.into(), model: model.into(), runtime, sender })
    }

    pub fn predict(&self, request: &Request) -> Result<Named> {
        let message = predict::encode_request(&self.model, request.signature, request.named())?;
        let (head, body) = wait(&self.runtime, &self.address, async {
            let call = hyper::Request::post(format!(
                "http://{}/tensorflow.serving.PredictionService/Predict",
                self.address
            ));
            let framed = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat();
            let call = call
                .header("content-type", "application/grpc")
                .header("te", "trailers")
                .body(Full::from(framed))?;
            let (head, body) = self.sender.clone().send_request(call).await?.into_parts();
            Ok((head, body.collect().await?))
        })?;
        let field = |name| {
            body.trailers()
                .unwrap_or(&head.headers)
                .get(name)
                .map(|value| percent_encoding::percent_decode(value.as_bytes()).decode_utf8_lossy())
        };
        match field("grpc-status").and_then(|status| status.parse().ok()).unwrap_or(Code::Unavailable as i32)
        {
            0 => predict::decode_response(body.to_bytes().get(5..).unwrap_or_default().to_vec()),
            status => Err(Error::new(
                Code::from_number(status),
                format!(
                    "{}: {}",
                    self.address,
                    field("grpc-message").unwrap_or_else(|| format!("HTTP status {}", head.status).into())
                ),
            )),
        }
    }
}
