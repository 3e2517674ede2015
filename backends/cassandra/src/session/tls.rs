use std::{fmt::Display, path::Path, sync::Arc};

use kvbag_core::{Error, ErrorKind, Result};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::config::TlsFiles;

pub(super) fn client_config(files: &TlsFiles) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| ErrorKind::InvalidConfig.because(error.to_string()))?
        .with_root_certificates(authorities(files.authorities.as_deref())?);
    let Some((chain, file)) = &files.certificate_and_key else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };
    // A parser's message could quote the key.
    let key = PrivateKeyDer::from_pem_slice(&read(file)?)
        .map_err(|_| unusable(file, "it holds no unencrypted PEM private key"))?;
    let config = builder.with_client_auth_cert(certificates(chain)?, key);
    config.map(Arc::new).map_err(|error| unusable(file, error))
}

/// Left to choose, rustls panics in a program that links two providers and installs neither.
#[allow(deprecated, reason = "a program that wants post-quantum TLS installs its own provider")]
fn provider() -> Arc<CryptoProvider> {
    let installed = CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

fn authorities(file: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = file {
        for certificate in certificates(file)? {
            roots.add(certificate).map_err(|error| unusable(file, error))?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if roots.is_empty() {
        return Err(ErrorKind::InvalidConfig
            .because("the system trusts no certificate authority; name one with `ca_file`"));
    }
    Ok(roots)
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let parsed = CertificateDer::pem_slice_iter(&read(file)?).collect::<Result<Vec<_>, _>>();
    (parsed.ok().filter(|certificates| !certificates.is_empty()))
        .ok_or_else(|| unusable(file, "it holds no PEM certificate"))
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(file).map_err(|error| unusable(file, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(file: &Path, why: impl Display) -> Error {
    ErrorKind::InvalidConfig.because(format!("cannot use {file:?} for TLS: {why}"))
}
