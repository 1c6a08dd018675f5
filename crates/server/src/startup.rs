//! The life of the process: load, listen, and on a signal drain.

use std::io::{Write, stdout};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tensor::{Result, ensure, error};
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tracing::{info, warn};

use crate::inference::Executor;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::models::{Author, Loader, Models, config};
use crate::net::{Connections, Listener, Protocol};
use crate::settings::{Persona, Settings, given};
use crate::storage::Location;
use crate::{Server, grpc, host, rest};

/// Descriptors that connections leave for the files of models.
const SPARE_FILES: usize = 512;

pub fn run(settings: Settings) -> Result<()> {
    host::keep_no_large_blocks();
    let (flags, cores) = (&settings.flags, host::cores());
    let batch_threads = settings
        .batching
        .as_ref()
        .and_then(|shared| shared.num_batch_threads)
        .map_or(cores, |count| count as usize);
    let [grpc, rest] = [flags.grpc_max_threads, flags.rest_api_num_threads]
        .map(|count| count.filter(|&count| count > 0).unwrap_or(4 * cores));
    let turns = [grpc, rest, batch_threads].map(|count| count.min(1 << 14));
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(cores + 1).max_blocking_threads(turns.iter().sum::<usize>() + 2 * cores);
    let runtime = builder.thread_name("server").thread_stack_size(host::STACK_BYTES).enable_all().build();
    let runtime =
        runtime.map_err(|cause| error!(ResourceExhausted, "cannot start the server's threads: {cause}"))?;

    let list = config::at_start(&settings)?;
    let server = Server::new(settings, turns, runtime.handle())?;
    let outcome = runtime.block_on(serve(server, list));
    // A model may still be in a long kernel, or a load in a file system that hangs.
    std::mem::forget(runtime);
    crate::storage::remove_copies();
    outcome
}

impl Server {
    fn new(settings: Settings, turns: [usize; 3], runtime: &Handle) -> Result<Arc<Self>> {
        let settings = Arc::new(settings);
        let (flags, memory) = (&settings.flags, settings.memory);
        host::limit_tensors(memory);
        let request_bytes = flags.max_request_bytes.unwrap_or((memory / 16).min(i32::MAX as usize));
        let limits = Limits::new(
            request_bytes,
            flags.max_pending_bytes.unwrap_or(memory / 8 * 3),
            flags.max_pending_requests,
        );
        let metrics = Arc::new(Metrics::new().map_err(|cause| error!(Internal, "{cause}"))?);
        let roots = flags.reload_root.iter().map(|root| {
            let location = Location::parse(root)?;
            ensure!(
                !location.is_relative(),
                "--reload_root must be an absolute path or URI, but is {root:?}"
            );
            Ok(location)
        });
        let models = Models::new(
            Loader::new(settings.clone(), metrics.clone(), runtime.clone()),
            roots.collect::<Result<_>>()?,
        );
        let [grpc_turns, rest_turns, batch_turns] = turns.map(|count| Arc::new(Semaphore::new(count)));
        let executor = Executor::start(host::cores(), runtime.clone())?;
        Ok(Self {
            settings,
            limits,
            metrics,
            models,
            executor,
            grpc_turns,
            rest_turns,
            batch_turns,
            is_stopping: false.into(),
        }
        .into())
    }
}

async fn serve(server: Arc<Server>, list: config::ModelList) -> Result<()> {
    let catch = |kind| signal(kind).map_err(|cause| error!(Internal, "cannot catch signals: {cause}"));
    let (mut terminate, mut interrupt) = (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let (flags, entries) = (&server.settings.flags, server.models.apply(list, Author::Operator)?);
    let loaded = async {
        if flags.allow_partial_start {
            join_all(entries.iter().map(|entry| entry.tried())).await;
            return Ok(());
        }
        try_join_all(entries.iter().map(|entry| entry.serving())).await.map(drop)
    };
    tokio::select! {
        outcome = loaded => outcome?,
        () = signalled() => return Ok(()),
    }
    server.models.loader.end_start();
    poll_config(&server)?;

    let most = flags
        .max_connections
        .unwrap_or(server.settings.memory >> 20)
        .min(host::most_files().saturating_sub(SPARE_FILES).max(64));
    let (connections, health) = (Connections::new(server.settings.clone(), most), HealthReporter::new());
    grpc::report(&health, ServingStatus::Serving).await;
    listen(&server, &connections, &health)?;

    signalled().await;
    info!("stopping");
    server.is_stopping.store(true, Relaxed);
    grpc::report(&health, ServingStatus::NotServing).await;
    let drained = async {
        sleep(Duration::from_secs(flags.drain_delay_seconds.into())).await;
        grpc::end_reports(health).await;
        timeout(Duration::from_secs(flags.drain_timeout_seconds.into()), connections.drain()).await.is_ok()
    };
    if !tokio::select! { is_drained = drained => is_drained, () = signalled() => false } {
        warn!("some connections were still open");
    }
    Ok(())
}

fn listen(server: &Arc<Server>, connections: &Arc<Connections>, health: &HealthReporter) -> Result<()> {
    let (settings, flags) = (&server.settings, &server.settings.flags);
    let is_upstream = settings.persona == Persona::Upstream;
    let host = given(&flags.host).or((!is_upstream).then_some("127.0.0.1"));
    let open = |port: u16| (port != 0).then(|| Listener::tcp(host, port)).transpose();
    let (tcp, unix) = (
        open(flags.port)?,
        given(&flags.grpc_socket_path).map(|path| Listener::unix(Path::new(path))).transpose()?,
    );
    let rest = open(settings.rest_port()).or_else(|error| {
        if is_upstream {
            warn!("there is no REST interface: {}", error.message())
        }
        if is_upstream { Ok(None) } else { Err(error) }
    })?;
    ensure!(
        tcp.is_some() || unix.is_some() || rest.is_some(),
        "both ports are 0, so there is nowhere to listen"
    );

    let mut lines =
        Vec::from_iter(tcp.iter().filter_map(Listener::address).map(|address| format!("gRPC: {address}")));
    lines.extend(given(&flags.grpc_socket_path).map(|path| format!("gRPC: unix:{path}")));
    if let Some(address) = rest.as_ref().and_then(Listener::address) {
        lines.push(format!("REST: http://{address}"));
        let reachable = if address.ip().is_unspecified() {
            SocketAddr::from((Ipv4Addr::LOCALHOST, address.port()))
        } else {
            address
        };
        let first = server.models.newest().into_iter().next().filter(|_| !is_upstream);
        lines.extend(
            first.map(|servable| {
                format!("  $ {}", rest::curl_line(&format!("http://{reachable}"), &servable))
            }),
        );
    }
    let router = grpc::router(server, health);
    tcp.into_iter().for_each(|listener| connections.listen(listener, Protocol::Grpc, router.clone()));
    unix.into_iter()
        .for_each(|listener| connections.listen(listener, Protocol::GrpcOverUnix, router.clone()));
    rest.into_iter().for_each(|listener| connections.listen(listener, Protocol::Rest, rest::router(server)));
    for line in lines {
        if is_upstream {
            info!("{line}")
        } else {
            _ = writeln!(stdout(), "{}", line.replace(char::is_control, "?"))
        }
    }
    Ok(())
}

/// A file that is unreadable or invalid changes nothing.
fn poll_config(server: &Arc<Server>) -> Result<()> {
    let flags = &server.settings.flags;
    let (Some(file), Ok(seconds @ 1..)) =
        (given(&flags.model_config_file), u64::try_from(flags.model_config_file_poll_wait_seconds))
    else {
        return Ok(());
    };
    let (server, file, mut last_complaint) = (server.clone(), file.to_owned(), String::new());
    let poll = move || {
        loop {
            thread::sleep(Duration::from_secs(seconds));
            let outcome =
                config::from_file(&file).and_then(|list| server.models.apply(list, Author::Operator));
            let complaint = outcome.err().map(|error| error.message().replace('\n', " ")).unwrap_or_default();
            if complaint != last_complaint && !complaint.is_empty() {
                warn!("the models stay as they are: {complaint}");
            }
            last_complaint = complaint;
        }
    };
    host::spawn("config", poll).map(drop)
}
