//! From the files to a configuration of rustls.

use std::{fmt::Display, fs::File, io::Read, path::Path, sync::Arc};

use encoding_rs::UTF_8;
use kvbag_core::{Error, ErrorKind, Result};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{Tls, Verification, settings::Shown, verification::Lenient};

/// Far above a bundle of every public authority.
const MAX_FILE_LEN: u64 = 16 << 20;

impl Tls {
    /// Reads the files, and fails naming one that cannot be used. `None` if TLS is off.
    pub fn client_config(&self) -> Result<Option<Arc<ClientConfig>>> {
        self.is_on.then(|| self.client_config_with(Verification::Full)).transpose()
    }

    /// Like [`client_config`](Self::client_config), with TLS on and a choice of what is verified.
    pub fn client_config_with(&self, verification: Verification) -> Result<Arc<ClientConfig>> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| ErrorKind::InvalidConfig.because(error.to_string()))?;
        let roots = || authorities(self.authorities.as_deref());
        let lenient = |roots| Arc::new(Lenient { roots, provider: provider() });
        let builder = match verification {
            Verification::Full => builder.with_root_certificates(roots()?),
            Verification::Authority => {
                builder.dangerous().with_custom_certificate_verifier(lenient(Some(roots()?)))
            }
            Verification::None => {
                builder.dangerous().with_custom_certificate_verifier(lenient(None))
            }
        };
        let config = match &self.certificate_and_key {
            Some((chain, file)) => {
                // A parser's message could quote the key.
                let key = PrivateKeyDer::from_pem_slice(&read(file)?)
                    .map_err(|_| unusable(file, "it holds no unencrypted PEM private key"))?;
                (builder.with_client_auth_cert(certificates(chain)?, key))
                    .map_err(|error| unusable(file, error))?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Arc::new(config))
    }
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
    let mut bytes = Vec::new();
    let len = File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes))
        .map_err(|error| unusable(file, error))?;
    if len as u64 > MAX_FILE_LEN {
        return Err(unusable(file, "it is larger than 16 MiB"));
    }
    Ok(UTF_8.decode(&bytes).0.into_owned().into_bytes())
}

fn unusable(file: &Path, why: impl Display) -> Error {
    ErrorKind::InvalidConfig.because(format!("cannot use {:?} for TLS: {why}", Shown(file)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_too_large_is_refused_by_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE_LEN + 1).unwrap();
        let error = Tls::default().with_ca_file(file.path().into()).client_config().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.message().contains(&format!("{:?}", file.path())), "{error}");
        assert!(error.message().contains("larger than 16 MiB"), "{error}");
    }
}
