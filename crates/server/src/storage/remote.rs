//! S3 and GCS. Every call blocks, and runs on a runtime of its own so that no download holds up a request.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;
use std::{env, fmt, fs, io};

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tensor::{Code, Error, Result, bail, ensure, error};
use tokio::runtime::{Builder, Runtime};

use super::File;
use crate::lock;

/// A request has a time limit, so a large file is fetched in parts.
const PART_BYTES: u64 = 32 << 20;
const MAX_CONFIG_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cloud {
    S3,
    Gcs,
}

#[derive(Clone, PartialEq)]
pub struct Remote {
    cloud: Cloud,
    /// Empty only in a root that stands for every bucket.
    bucket: String,
    key: Path,
}

impl Remote {
    pub fn parse(scheme: &str, rest: &str) -> Result<Self> {
        let cloud = match scheme {
            "s3" => Cloud::S3,
            "gs" => Cloud::Gcs,
            _ => bail!(Unimplemented, "{scheme}://{rest}: only files, s3:// and gs:// are supported"),
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        // It becomes part of a URL.
        let is_name = bucket.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            && !bucket.starts_with('.');
        ensure!(is_name, "{scheme}://{rest}: {bucket:?} is not the name of a bucket");
        let key = Path::parse(key).map_err(|cause| error!(InvalidArgument, "{scheme}://{rest}: {cause}"))?;
        Ok(Self { cloud, bucket: bucket.into(), key })
    }

    pub fn join(&self, name: &str) -> Self {
        Self { key: Path::parse(format!("{}/{name}", self.key)).unwrap_or(self.key.clone()), ..self.clone() }
    }

    pub fn is_within(&self, root: &Self) -> bool {
        self.cloud == root.cloud
            && (root.bucket.is_empty() || self.bucket == root.bucket && self.key.prefix_matches(&root.key))
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_to(&mut bytes, MAX_CONFIG_BYTES).map(|()| bytes)
    }

    pub fn children(&self) -> Result<Vec<String>> {
        let listing = self.ask(async |store| store.list_with_delimiter(Some(&self.key)).await)?;
        // A store cannot tell an empty folder from one that is missing, and only the first may unload a model.
        let is_missing = listing.common_prefixes.is_empty() && listing.objects.is_empty();
        ensure!(!is_missing, NotFound, "{self}: nothing is stored there");
        let keys =
            listing.common_prefixes.iter().chain(listing.objects.iter().map(|object| &object.location));
        Ok(keys.filter(|key| **key != self.key).filter_map(Path::filename).map(String::from).collect())
    }

    pub fn files(&self) -> Result<Vec<File>> {
        let objects: Vec<ObjectMeta> =
            self.ask(async |store| store.list(Some(&self.key)).try_collect().await)?;
        let file = |object: &ObjectMeta| {
            let path =
                object.location.prefix_match(&self.key)?.map(|part| part.as_ref().to_owned()).collect();
            Some(File { path, size: object.size, changed: object.last_modified.into() })
        };
        let mut files: Vec<_> = objects.iter().filter_map(file).collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        // Consoles and TensorFlow mark a folder with an object, which then looks like a file.
        let is_folder = |at: usize, file: &File| {
            let holds_others = files.get(at + 1).is_some_and(|next| next.path.starts_with(&file.path));
            file.path.as_os_str().is_empty()
                || holds_others
                || ["assets", "assets.extra", "variables"]
                    .iter()
                    .any(|name| file.path == std::path::Path::new(name))
        };
        Ok(files
            .iter()
            .enumerate()
            .filter(|&(at, file)| !is_folder(at, file))
            .map(|(_, file)| file.clone())
            .collect())
    }

    /// Copies a file to the same path within `folder`. A key has no `..`, so it stays there.
    pub fn download(&self, path: &std::path::Path, folder: &std::path::Path) -> Result<()> {
        let target = folder.join(path);
        let file = fs::create_dir_all(target.parent().unwrap_or(folder))
            .and_then(|()| fs::File::create_new(&target));
        self.join(&path.to_string_lossy())
            .copy_to(&mut file.map_err(|cause| Error::io(&target, cause))?, u64::MAX)
    }

    fn copy_to(&self, out: &mut dyn Write, limit: u64) -> Result<()> {
        let size = self.ask(async |store| store.head(&self.key).await)?.size;
        ensure!(size <= limit, ResourceExhausted, "{self}: the file is over {limit} bytes");
        for start in (0..size).step_by(PART_BYTES as usize) {
            let part = self
                .ask(async |store| store.get_range(&self.key, start..size.min(start + PART_BYTES)).await)?;
            out.write_all(&part)
                .map_err(|cause| error!(FailedPrecondition, "{self}: cannot keep a copy: {cause}"))?;
        }
        Ok(())
    }

    fn ask<T>(&self, call: impl AsyncFnOnce(&dyn ObjectStore) -> object_store::Result<T>) -> Result<T> {
        static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
            Builder::new_multi_thread().worker_threads(1).thread_name("storage").enable_all().build()
        });
        let runtime = RUNTIME.as_ref().map_err(|cause| error!(ResourceExhausted, "{self}: {cause}"))?;
        runtime.block_on(async { call(&*self.store()?).await }).map_err(|cause| {
            let code = match cause {
                object_store::Error::NotFound { .. } => Code::NotFound,
                object_store::Error::PermissionDenied { .. }
                | object_store::Error::Unauthenticated { .. } => Code::PermissionDenied,
                _ => Code::Unavailable,
            };
            Error::new(code, format!("{self}: {cause}"))
        })
    }

    /// Each bucket has one client, which keeps its credentials and connections.
    fn store(&self) -> object_store::Result<Arc<dyn ObjectStore>> {
        type Stores = BTreeMap<(Cloud, String), Arc<dyn ObjectStore>>;
        static STORES: Mutex<Stores> = Mutex::new(BTreeMap::new());
        let (mut stores, name) = (lock(&STORES), (self.cloud, self.bucket.clone()));
        if let Some(store) = stores.get(&name) {
            return Ok(store.clone());
        }
        // The next scan tries again anyway.
        let retry =
            RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
        let store: Arc<dyn ObjectStore> = match self.cloud {
            Cloud::S3 => Arc::new(s3_from_env()?.with_bucket_name(&self.bucket).with_retry(retry).build()?),
            Cloud::Gcs => {
                let builder =
                    GoogleCloudStorageBuilder::from_env().with_bucket_name(&self.bucket).with_retry(retry);
                let is_plain = builder.get_config_value(&GoogleConfigKey::BaseUrl).is_some_and(is_plain_http);
                let allow_http = GoogleConfigKey::Client(ClientConfigKey::AllowHttp);
                Arc::new(if is_plain { builder.with_config(allow_http, "true") } else { builder }.build()?)
            }
        };
        Ok(stores.entry(name).or_insert(store).clone())
    }
}

fn is_plain_http(url: String) -> bool {
    url.starts_with("http://")
}

/// With AWS's own variables, and the two of TensorFlow.
fn s3_from_env() -> object_store::Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::from_env();
    if let Ok(endpoint) = env::var("S3_ENDPOINT")
        && !endpoint.is_empty()
    {
        let scheme = if env::var("S3_USE_HTTPS").is_ok_and(|https| https == "0") { "http" } else { "https" };
        builder = builder.with_endpoint(if endpoint.contains("://") {
            endpoint
        } else {
            format!("{scheme}://{endpoint}")
        });
    }
    let endpoints = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint];
    let is_plain = endpoints.iter().filter_map(|key| builder.get_config_value(key)).any(is_plain_http);
    // `object_store` panics on these as it signs a request.
    let has = |key: &_, fault: fn(String) -> bool| builder.get_config_value(key).is_some_and(fault);
    let is_no_url = |url: String| !url.parse::<hyper::Uri>().is_ok_and(|url| url.scheme().is_some());
    let texts = [AmazonS3ConfigKey::AccessKeyId, AmazonS3ConfigKey::Token, AmazonS3ConfigKey::Region];
    let bad_url =
        endpoints.iter().find(|key| has(key, is_no_url)).map(|key| (key, "is not an http(s):// URL"));
    let bad_text = texts.iter().find(|key| has(key, |text| text.contains(char::is_control)));
    if let Some((key, fault)) = bad_url.or(bad_text.map(|key| (key, "holds a line break"))) {
        return Err(object_store::Error::Generic {
            store: "S3",
            source: format!("{} {fault}", key.as_ref().to_uppercase()).into(),
        });
    }
    Ok(if is_plain { builder.with_allow_http(true) } else { builder })
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}/{}", if self.cloud == Cloud::S3 { "s3" } else { "gs" }, self.bucket, self.key)
    }
}
