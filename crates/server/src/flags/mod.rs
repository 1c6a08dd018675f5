//! The flags. They have upstream's names, which `ferroflow serve` also takes with hyphens.

pub mod extensions;
pub mod upstream;

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};
use tensor::Result;

use crate::settings::{Persona, Settings};
use crate::startup;

/// Upstream's flags that have no meaning here, and whether each is a switch.
const IGNORED: [(&str, bool); 13] = [
    ("prefer_tflite_model", true),
    ("num_tflite_pools", false),
    ("num_tflite_interpreters_per_pool", false),
    ("xla_cpu_compilation_enabled", true),
    ("xla_gpu_compilation_enabled", true),
    ("mixed_precision", false),
    ("tensorflow_session_config_file", false),
    ("thread_pool_factory_config_file", false),
    ("per_process_gpu_memory_fraction", false),
    ("skip_initialize_tpu", true),
    ("flush_filesystem_caches", true),
    ("remove_unused_fields_from_bundle_metagraph", true),
    ("enable_profiler", true),
];

#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
pub struct Flags {
    /// A SavedModel, a bundle, or a folder of numbered versions; a folder may be on s3:// or gs://
    #[arg(value_name = "MODEL", conflicts_with_all = ["model_base_path", "model_config_file"])]
    pub model: Option<String>,
    /// The name that clients ask for [default: MODEL's own, or else "default"]
    #[arg(long, value_name = "NAME", help_heading = "Models")]
    pub model_name: Option<String>,
    /// The absolute path or URI of a folder of numbered versions
    #[arg(long, value_name = "PATH", help_heading = "Models")]
    pub model_base_path: Option<String>,
    /// A ModelServerConfig, which lists the models
    #[arg(long, value_name = "FILE", help_heading = "Models")]
    pub model_config_file: Option<String>,
    /// How often to read it again; 0 is never
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Models")]
    pub model_config_file_poll_wait_seconds: i64,
    /// How often to look for versions; 0 is once [default: 1, or 30 on S3 and GCS]
    #[arg(long, value_name = "N", help_heading = "Models")]
    pub file_system_poll_wait_seconds: Option<f64>,
    /// Let a new label name a version that is not loaded yet
    #[arg(long, help_heading = "Models")]
    pub allow_version_labels_for_unavailable_models: bool,
    /// Open the ports even if some models have no version that loads
    #[arg(long, help_heading = "Models")]
    pub allow_partial_start: bool,
    /// A further path or URI under which the reload call may name models; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Models")]
    pub reload_root: Vec<String>,
    /// Attempts to load a version after the first
    #[arg(long, value_name = "N", default_value_t = 5, help_heading = "Models")]
    pub max_num_load_retries: i64,
    /// The pause between them
    #[arg(long, value_name = "N", default_value_t = 60_000_000, help_heading = "Models")]
    pub load_retry_interval_micros: i64,
    /// How many versions may load at once while serving; 0 is one
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Models")]
    pub num_load_threads: usize,
    /// How many versions may be freed at once; 0 is one
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Models")]
    pub num_unload_threads: usize,
    /// The tags of the MetaGraph [default: serve; for MODEL, those of its only one]
    #[arg(long, alias = "tags", value_name = "A,B", help_heading = "Models")]
    pub saved_model_tags: Option<String>,
    /// Replay a version's warmup requests before it goes live [default: true]
    #[arg(long, action = ArgAction::SetFalse, help_heading = "Models")]
    pub enable_model_warmup: bool,
    /// How often to replay each; 0 is once
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Models")]
    pub num_request_iterations_for_warmup: i64,
    /// A PlatformConfigMap, which supersedes the flags for batching, threads, tags and warmup
    #[arg(long, value_name = "FILE", help_heading = "Models")]
    pub platform_config_file: Option<String>,
    /// What products may round their operands to, where that is faster
    #[arg(long, value_name = "f32|tf32|bf16", default_value_t, help_heading = "Models")]
    pub precision: ferroflow::Precision,
    /// A folder that models' ops may read, besides their own; may be repeated
    #[arg(long, value_name = "DIR", help_heading = "Models")]
    pub allow_read: Vec<PathBuf>,
    /// A folder that models' ops may write and read; may be repeated
    #[arg(long, value_name = "DIR", help_heading = "Models")]
    pub allow_write: Vec<PathBuf>,
    #[command(flatten)]
    pub extensions: extensions::Extensions,

    /// The address to listen on [default: 127.0.0.1, or all as tensorflow_model_server]
    #[arg(long, value_name = "ADDRESS", help_heading = "Network")]
    pub host: Option<String>,
    /// The port for gRPC; 0 is none
    #[arg(long, value_name = "N", default_value_t = 8500, help_heading = "Network")]
    pub port: u16,
    /// The port for REST; 0 is none [default: 8501, or 0 as tensorflow_model_server]
    #[arg(long, value_name = "N", help_heading = "Network")]
    pub rest_api_port: Option<u16>,
    /// A Unix socket for gRPC as well
    #[arg(long, value_name = "PATH", help_heading = "Network")]
    pub grpc_socket_path: Option<String>,
    /// gRPC's settings for connection age, keepalive and message size
    #[arg(
        long,
        value_name = "K=V,K=V",
        default_value = "",
        hide_default_value = true,
        help_heading = "Network"
    )]
    pub grpc_channel_arguments: String,
    /// An SSLConfig, which turns on TLS for gRPC
    #[arg(long, value_name = "FILE", help_heading = "Network")]
    pub ssl_config_file: Option<String>,
    #[arg(long, hide = true)]
    pub use_alts_credentials: bool,
    /// Let web pages of any origin call the REST interface
    #[arg(long, help_heading = "Network")]
    pub rest_api_enable_cors_support: bool,
    /// Answer grpc.health.v1.Health
    #[arg(long, help_heading = "Network")]
    pub enable_grpc_healthcheck_service: bool,
    /// A MonitoringConfig, which turns on the page for Prometheus
    #[arg(long, value_name = "FILE", help_heading = "Network")]
    pub monitoring_config_file: Option<String>,
    /// After SIGTERM, how long to go on taking connections while unready
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Network")]
    pub drain_delay_seconds: u32,
    /// After that, how long to wait for requests to end
    #[arg(long, value_name = "N", default_value_t = 30, help_heading = "Network")]
    pub drain_timeout_seconds: u32,

    /// Refuse a signature whose method name does not suit the call
    #[arg(long, help_heading = "Requests")]
    pub enable_signature_method_name_check: bool,
    /// Give gRPC's outputs as tensor_content
    #[arg(long, help_heading = "Requests")]
    pub enable_serialization_as_tensor_content: bool,
    /// Run requests together
    #[arg(long, help_heading = "Requests")]
    pub enable_batching: bool,
    /// The BatchingParameters
    #[arg(long, value_name = "FILE", help_heading = "Requests")]
    pub batching_parameters_file: Option<String>,
    /// Batch only the versions that have a batching_params.pbtxt, as that says
    #[arg(long, help_heading = "Requests")]
    pub enable_per_model_batching_parameters: bool,
    /// The most threads that one request uses; 0 is one for each core
    #[arg(long, alias = "threads", value_name = "N", default_value_t = 0, help_heading = "Requests")]
    pub tensorflow_session_parallelism: i64,
    /// The same; the larger of this and the next counts
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Requests")]
    pub tensorflow_intra_op_parallelism: i64,
    /// The same
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Requests")]
    pub tensorflow_inter_op_parallelism: i64,

    /// How many long gRPC requests run at once [default: 4 for each core]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub grpc_max_threads: Option<usize>,
    /// How many long REST requests run at once [default: 4 for each core]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub rest_api_num_threads: Option<usize>,
    /// The deadline of a REST request; 0 is none
    #[arg(long, value_name = "N", default_value_t = 30_000, help_heading = "Limits")]
    pub rest_api_timeout_in_ms: i64,
    /// How long a client may stall within a request or a response
    #[arg(long, value_name = "N", default_value_t = 10_000, help_heading = "Limits")]
    pub slow_client_timeout_in_ms: u32,
    /// The memory to stay within [default: the machine's, or the container's]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_memory_bytes: Option<usize>,
    /// The size of one request, inflated [default: a sixteenth of the memory, under 2 GiB]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_request_bytes: Option<usize>,
    /// The memory of all requests and responses together [default: three eighths of the memory]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_pending_bytes: Option<usize>,
    /// How many requests may be running or waiting
    #[arg(long, value_name = "N", default_value_t = 4096, help_heading = "Limits")]
    pub max_pending_requests: usize,
    /// How many connections may be open [default: one for each MiB of the memory]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_connections: Option<usize>,
}

/// The arguments of `ferroflow serve`.
pub struct Args {
    flags: Box<Flags>,
    ignored: Vec<&'static str>,
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        let ignored = IGNORED.map(|(name, is_switch)| {
            let action = if is_switch { ArgAction::SetTrue } else { ArgAction::Set };
            Arg::new(name).long(name).hide(true).action(action)
        });
        Flags::augment_args(command).args(ignored).args_override_self(true).mut_args(with_upstream_syntax)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// A switch may be given a value, and a number may be negative.
fn with_upstream_syntax(arg: Arg) -> Arg {
    let Some(long) = arg.get_long().map(String::from) else { return arg };
    let arg = if long.contains('_') { arg.alias(long.replace('_', "-")) } else { arg };
    let default = match arg.get_action() {
        ArgAction::SetTrue => "false",
        ArgAction::SetFalse => "true",
        _ => return arg.allow_negative_numbers(true),
    };
    let switch = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
    let switch = switch.value_parser(BoolishValueParser::new()).hide_possible_values(true);
    switch.default_value(default).hide_default_value(true).default_missing_value("true")
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_given = |name: &&str| matches.value_source(name) == Some(ValueSource::CommandLine);
        let ignored = IGNORED.iter().map(|(name, _)| *name).filter(is_given).collect();
        Ok(Self { flags: Flags::from_arg_matches(matches)?.into(), ignored })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|args| *self = args)
    }
}

impl Args {
    fn run(self, persona: Persona) -> Result<()> {
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false)
            .init();
        self.ignored.iter().for_each(|name| tracing::warn!("--{name} has no effect in Ferroflow"));
        startup::run(Settings::new(*self.flags, persona)?)
    }
}

/// Serves until SIGTERM or SIGINT. It takes over the process's log, signals and limit on memory.
pub fn serve(args: Args) -> Result<()> {
    args.run(Persona::Ferroflow)
}
