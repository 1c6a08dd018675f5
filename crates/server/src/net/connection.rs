//! A connection, from its acceptance to its end.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service;

use super::authority::PlainAuthority;
use super::listener::{Listener, Socket};
use super::polling::Poller;
use super::watch::Watch;
use crate::settings::Settings;

/// Longer than load balancers keep theirs, so that it is they who close.
const MOST_IDLE: Duration = Duration::from_secs(3700);
/// How long an HTTP/1 connection stays open for a request that was on its way when the server began to stop.
const LAST_CALL: Duration = Duration::from_secs(1);
/// How long a client must be silent before its socket is closed.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Rest,
    Grpc,
    GrpcOverUnix,
}

pub struct Connections {
    settings: Arc<Settings>,
    most: usize,
    places: Arc<Semaphore>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Connections {
    pub fn new(settings: Arc<Settings>, most: usize) -> Arc<Self> {
        Self {
            settings,
            most,
            places: Semaphore::new(most).into(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
        .into()
    }

    pub fn listen(self: &Arc<Self>, listener: Listener, protocol: Protocol, router: Router) {
        let this = self.clone();
        self.tasks.spawn(async move {
            while let Some(accepted) = this.stop.run_until_cancelled(listener.accept()).await {
                match accepted {
                    Ok(socket) => this.adopt(socket, protocol, &router),
                    // Such as a lack of descriptors, which passes.
                    Err(_) => sleep(Duration::from_millis(20)).await,
                }
            }
            listener.close().into_iter().flatten().for_each(|socket| this.adopt(socket, protocol, &router));
        });
    }

    /// Stops listening, and waits until every connection has had its answers.
    pub async fn drain(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// One that is over the limit is closed at once.
    fn adopt(self: &Arc<Self>, socket: Socket, protocol: Protocol, router: &Router) {
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            self.tasks.spawn(self.clone().serve(socket, protocol, router.clone()).map(|()| drop(place)));
        }
    }

    async fn serve(self: Arc<Self>, mut socket: Socket, protocol: Protocol, router: Router) {
        let (patience, is_rest) = (self.settings.slow_client_timeout(), protocol == Protocol::Rest);
        if let Some(tls) = self.settings.tls.clone().filter(|_| !is_rest) {
            let Ok(Ok(secure)) = timeout(patience, Box::pin(TlsAcceptor::from(tls).accept(socket))).await
            else {
                return;
            };
            socket = Box::new(secure);
        }
        if protocol == Protocol::GrpcOverUnix {
            let (reader, writer) = tokio::io::split(socket);
            socket = Box::new(tokio::io::join(PlainAuthority::new(reader), writer));
        }
        let (watch, poller) = (Watch::new(), Poller::default());
        let io = TokioIo::new(InspectReader::new(&mut socket, |_| watch.heard(is_rest)));
        let service = service_fn(|mut request: Request<Incoming>| {
            let (exchange, this) = (watch.begin(), self.clone());
            request.extensions_mut().insert(exchange.clone());
            router.clone().call(request).map(move |response| {
                let (Ok(mut response), _) = (response, exchange);
                if is_rest && this.stop.is_cancelled() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            })
        });
        if is_rest {
            let connection = http1::Builder::new()
                .max_buf_size(128 << 10)
                .header_read_timeout(None)
                .serve_connection(io, service);
            self.tend(pin!(connection), http1::Connection::graceful_shutdown, &poller, &watch, protocol)
                .await;
        } else {
            let (channel, mut builder) = (&self.settings.channel, http2::Builder::new(poller.clone()));
            builder
                .timer(TokioTimer::new())
                .keep_alive_interval(channel.keepalive)
                .keep_alive_timeout(channel.keepalive_timeout);
            builder
                .max_concurrent_streams(channel.most_streams)
                .max_frame_size(128 << 10)
                .auto_date_header(false);
            // Calls whose deadlines pass in a burst are reset before they are read.
            builder.max_pending_accept_reset_streams(channel.most_streams as usize);
            self.tend(
                pin!(builder.serve_connection(io, service)),
                http2::Connection::graceful_shutdown,
                &poller,
                &watch,
                protocol,
            )
            .await;
        }
        // Closing with bytes unread sends a reset, which would cost the client a refusal that it has yet to read.
        let (mut unread, end) = (vec![0; 64 << 10], Instant::now() + patience);
        while Instant::now() < end && matches!(timeout(LINGER, socket.read(&mut unread)).await, Ok(Ok(1..))) {
        }
    }

    /// Runs a connection until it ends or stalls. `wind_up` has it finish the requests that it has.
    async fn tend<C: Future>(
        &self,
        mut connection: Pin<&mut C>,
        wind_up: fn(Pin<&mut C>),
        poller: &Poller,
        watch: &Watch,
        protocol: Protocol,
    ) {
        let (patience, channel) = (self.settings.slow_client_timeout(), &self.settings.channel);
        let (of_grpc, born) =
            (|limit: Option<Duration>| limit.filter(|_| protocol != Protocol::Rest), Instant::now());
        let (most_age, most_idle) =
            (of_grpc(channel.most_age), of_grpc(channel.most_idle).unwrap_or(MOST_IDLE));
        let tick = most_age.unwrap_or(patience).min(most_idle).min(patience) / 4;
        let is_due = async {
            while !watch.has_stalled(patience) {
                let is_crowded = self.places.available_permits() <= self.most / 8;
                if watch.idle_time() > if is_crowded { patience } else { most_idle }
                    || most_age.is_some_and(|age| born.elapsed() > age)
                {
                    return true;
                }
                if self.stop.run_until_cancelled(sleep(tick)).await.is_none() {
                    sleep(if protocol == Protocol::Rest { LAST_CALL } else { Duration::ZERO }).await;
                    return true;
                }
            }
            false
        };
        // The library polls the timers only when they have news, and not at each of the connection's bytes.
        let mut is_due = FuturesUnordered::from_iter([is_due]);
        tokio::select! {
            biased;
            () = poller.run(connection.as_mut(), || watch.is_idle()) => return,
            is_due = is_due.next() => if is_due != Some(true) { return },
        }
        wind_up(connection.as_mut());
        let (since, grace) =
            (Instant::now(), of_grpc(channel.age_grace).filter(|_| !self.stop.is_cancelled()));
        while timeout(tick, poller.run(connection.as_mut(), || false)).await.is_err() {
            let is_deaf = watch.idle_time().min(since.elapsed()) > patience;
            if is_deaf || watch.has_stalled(patience) || grace.is_some_and(|grace| since.elapsed() > grace) {
                return;
            }
        }
    }
}
