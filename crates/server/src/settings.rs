//! The flags and the files that they name, checked and with their defaults filled in.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use ferroflow::Options;
use formats::proto::serving::{
    BatchingParameters, MonitoringConfig, PlatformConfigMap, SavedModelBundleSourceAdapterConfig,
    SessionBundleConfig, session_bundle_config,
};
use formats::{proto, reflect};
use prost::Message;
use tensor::{Result, ensure, error};

use crate::flags::Flags;
use crate::net::{Channel, tls};
use crate::storage::Location;
use crate::{batching, host};

/// The name by which the program was called, which sets the defaults.
#[derive(Clone, Copy, PartialEq)]
pub enum Persona {
    Ferroflow,
    Upstream,
}

pub struct Settings {
    pub flags: Flags,
    pub persona: Persona,
    pub options: Options,
    /// Zero if there is no warmup.
    pub warmup_iterations: usize,
    pub batching: Option<BatchingParameters>,
    pub batches_per_model: bool,
    pub metrics_path: Option<String>,
    pub channel: Channel,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub memory: usize,
}

/// Upstream takes an empty string for no flag.
pub fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|value| !value.is_empty())
}

/// Reads a message of TF Serving in the text format.
pub fn read_config<M: Message + Default>(location: &Location, name: &str) -> Result<M> {
    let name = format!("tensorflow.serving.{name}");
    let binary = reflect::from_text(location.read()?, &reflect::built_in(&name)?);
    binary.and_then(|binary| proto::decode(binary, &name)).map_err(|cause| {
        error!(InvalidArgument, "Error parsing text-format {name}: {location}: {}", cause.message())
    })
}

fn config_of<M: Message + Default>(flag: &Option<String>, name: &str) -> Result<Option<M>> {
    given(flag).map(|path| read_config(&Location::parse(path)?, name)).transpose()
}

impl Settings {
    pub fn new(flags: Flags, persona: Persona) -> Result<Self> {
        ensure!(
            !flags.use_alts_credentials,
            Unimplemented,
            "--use_alts_credentials is not supported: use --ssl_config_file"
        );
        ensure!(
            flags.port != 0 || given(&flags.grpc_socket_path).is_some() || persona == Persona::Ferroflow,
            "At least one of server_options.grpc_port or server_options.grpc_socket_path must be set."
        );
        let session = match config_of(&flags.platform_config_file, "PlatformConfigMap")? {
            Some(platforms) => session_of_platform(platforms)?,
            None => session_of_flags(&flags)?,
        };
        let parallelism = session.session_config.unwrap_or_default();
        let threads = parallelism.intra_op_parallelism_threads.max(parallelism.inter_op_parallelism_threads);
        let takes_any_tags = flags.model.is_some() && flags.saved_model_tags.is_none();
        let mut options = Options::default();
        options.tags = (!takes_any_tags).then_some(session.saved_model_tags);
        options.threads = threads.try_into().ok().and_then(NonZeroUsize::new);
        (options.allow_read, options.allow_write) = (flags.allow_read.clone(), flags.allow_write.clone());
        (options.precision, options.in_memory) = (flags.precision, true);
        flags.extensions.apply(&mut options)?;
        if let Some(device) = &mut options.device {
            // A model that fails to load is only retried, and a missing device must stop the server.
            device.compiles_in_background = device.platform().map(|_| true)?;
        }

        let iterations = session.model_warmup_options.and_then(|warmup| warmup.num_request_iterations);
        if let Some(parameters) = &session.batching_parameters {
            batching::Parameters::new(parameters)?;
        }
        let monitoring = config_of::<MonitoringConfig>(&flags.monitoring_config_file, "MonitoringConfig")?;
        let prometheus =
            monitoring.and_then(|config| config.prometheus_config).filter(|config| config.enable);
        Ok(Self {
            options,
            warmup_iterations: if session.enable_model_warmup {
                iterations.unwrap_or(1).max(1) as usize
            } else {
                0
            },
            batching: session.batching_parameters,
            batches_per_model: session.enable_per_model_batching_params,
            metrics_path: prometheus.map(|config| {
                if config.path.is_empty() { "/monitoring/prometheus/metrics".into() } else { config.path }
            }),
            channel: Channel::parse(&flags.grpc_channel_arguments)?,
            tls: config_of(&flags.ssl_config_file, "SSLConfig")?.as_ref().map(tls::configure).transpose()?,
            memory: flags.max_memory_bytes.unwrap_or_else(host::memory),
            persona,
            flags,
        })
    }

    pub fn rest_port(&self) -> u16 {
        self.flags.rest_api_port.unwrap_or(if self.persona == Persona::Upstream { 0 } else { 8501 })
    }

    pub fn slow_client_timeout(&self) -> Duration {
        Duration::from_millis(self.flags.slow_client_timeout_in_ms.max(1).into())
    }

    /// How long to wait between looks at a base path, if there is to be a second.
    pub fn scan_interval(&self, base: &Location) -> Option<Duration> {
        let seconds =
            self.flags.file_system_poll_wait_seconds.unwrap_or(if base.is_remote() { 30.0 } else { 1.0 });
        Duration::try_from_secs_f64(seconds.min(1e9)).ok().filter(|interval| !interval.is_zero())
    }
}

fn session_of_platform(mut platforms: PlatformConfigMap) -> Result<SessionBundleConfig> {
    let adapter =
        platforms.platform_configs.remove("tensorflow").and_then(|config| config.source_adapter_config);
    let adapter = adapter.filter(|any| any.type_url.ends_with(".SavedModelBundleSourceAdapterConfig")).ok_or_else(|| {
        error!(
            InvalidArgument,
            "--platform_config_file has no SavedModelBundleSourceAdapterConfig for the platform \"tensorflow\""
        )
    })?;
    let adapter: SavedModelBundleSourceAdapterConfig =
        proto::decode(adapter.value.into(), "platform config")?;
    let mut session = adapter.legacy_config.unwrap_or_default();
    if session.saved_model_tags.is_empty() {
        session.saved_model_tags.push("serve".into());
    }
    Ok(session)
}

fn session_of_flags(flags: &Flags) -> Result<SessionBundleConfig> {
    let batching = config_of(&flags.batching_parameters_file, "BatchingParameters")?;
    ensure!(
        flags.enable_batching || batching.is_none(),
        "server_options.batching_parameters_file is set without setting server_options.enable_batching to true."
    );
    let small = |number: i64| number.clamp(0, i32::MAX.into()) as i32;
    let [both, intra, inter] = [
        flags.tensorflow_session_parallelism,
        flags.tensorflow_intra_op_parallelism,
        flags.tensorflow_inter_op_parallelism,
    ]
    .map(small);
    ensure!(
        both.min(intra).min(inter) == 0,
        "Either configure server_options.tensorflow_session_parallelism or \
         (server_options.tensorflow_intra_op_parallelism, server_options.tensorflow_inter_op_parallelism) \
         separately. You cannot configure all."
    );
    let tags = flags.saved_model_tags.as_deref().unwrap_or("serve").split(',').map(str::trim);
    Ok(SessionBundleConfig {
        session_config: Some(session_bundle_config::ConfigProto {
            intra_op_parallelism_threads: if intra.max(inter) > 0 { intra } else { both },
            inter_op_parallelism_threads: inter,
        }),
        batching_parameters: flags.enable_batching.then(|| batching.unwrap_or_default()),
        saved_model_tags: tags.filter(|tag| !tag.is_empty()).map(String::from).collect(),
        enable_model_warmup: flags.enable_model_warmup,
        model_warmup_options: Some(session_bundle_config::ModelWarmupOptions {
            num_request_iterations: Some(small(flags.num_request_iterations_for_warmup)),
        }),
        enable_per_model_batching_params: flags.enable_per_model_batching_parameters,
    })
}
