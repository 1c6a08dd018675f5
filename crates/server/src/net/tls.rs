use std::fmt::Display;
use std::sync::Arc;

use formats::proto::serving::SslConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tensor::{Error, Result, ensure, error};

fn invalid<E: Display>(field: &str) -> impl Fn(E) -> Error {
    move |cause| error!(InvalidArgument, "{field} of --ssl_config_file is not usable: {cause}")
}

fn certificates(field: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().map_err(invalid(field))?;
    ensure!(
        !all.is_empty(),
        "{field} of --ssl_config_file must hold the text of a PEM certificate, and not a path"
    );
    Ok(all)
}

pub fn configure(config: &SslConfig) -> Result<Arc<ServerConfig>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(invalid("the protocol"))?;
    let builder = if config.client_verify {
        let mut roots = RootCertStore::empty();
        certificates("custom_ca", &config.custom_ca)?
            .into_iter()
            .try_for_each(|root| roots.add(root))
            .map_err(invalid("custom_ca"))?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
        builder.with_client_cert_verifier(verifier.map_err(invalid("custom_ca"))?)
    } else {
        builder.with_no_client_auth()
    };
    let chain = certificates("server_cert", &config.server_cert)?;
    // The parser's message may quote the key.
    let key = PrivateKeyDer::from_pem_slice(config.server_key.as_bytes())
        .map_err(|_| invalid("server_key")("it holds no PEM private key"))?;
    let mut tls = builder.with_single_cert(chain, key).map_err(invalid("server_key"))?;
    tls.alpn_protocols = vec![b"h2".to_vec()];
    Ok(tls.into())
}
