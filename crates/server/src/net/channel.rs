//! Those of gRPC's channel arguments that a client can notice.

use std::time::Duration;

use tensor::{Result, error};

const MOST_BYTES: usize = i32::MAX as usize;

pub struct Channel {
    pub most_received: usize,
    pub most_sent: usize,
    pub most_streams: u32,
    pub most_age: Option<Duration>,
    pub age_grace: Option<Duration>,
    pub most_idle: Option<Duration>,
    pub keepalive: Option<Duration>,
    pub keepalive_timeout: Duration,
}

impl Channel {
    pub fn parse(arguments: &str) -> Result<Self> {
        let pairs = || arguments.split(',').filter_map(|pair| pair.split_once('='));
        // To gRPC, a negative number and the largest both mean no limit.
        let number = |key: &str| -> Result<Option<Option<u32>>> {
            let Some((_, text)) = pairs().rfind(|(name, _)| name.trim().strip_prefix("grpc.") == Some(key))
            else {
                return Ok(None);
            };
            let number = text
                .trim()
                .parse::<i64>()
                .map_err(|_| error!(InvalidArgument, "grpc.{key} must be a number, but is {text:?}"))?;
            Ok(Some((0..i32::MAX.into()).contains(&number).then_some(number as u32)))
        };
        let bytes = |key| Ok(number(key)?.flatten().map_or(MOST_BYTES, |bytes| bytes as usize));
        let time = |key, default: Option<u32>| {
            Ok(number(key)?.unwrap_or(default).map(|millis| Duration::from_millis(millis.max(1).into())))
        };
        Ok(Self {
            most_received: bytes("max_receive_message_length")?,
            most_sent: bytes("max_send_message_length")?,
            most_streams: number("max_concurrent_streams")?.flatten().unwrap_or(4096),
            most_age: time("max_connection_age_ms", None)?,
            age_grace: time("max_connection_age_grace_ms", None)?,
            most_idle: time("max_connection_idle_ms", None)?,
            keepalive: time("keepalive_time_ms", Some(7_200_000))?,
            keepalive_timeout: time("keepalive_timeout_ms", None)?.unwrap_or(Duration::from_secs(20)),
        })
    }
}
