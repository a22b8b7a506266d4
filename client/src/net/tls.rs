//! TLS settings and the handshake.

use std::{
    fmt, io,
    sync::{Arc, LazyLock, OnceLock},
    time::{Duration, UNIX_EPOCH},
};

use rustls::{
    ClientConfig, RootCertStore,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_rustls::TlsConnector;

use super::{Origin, SendError};
use crate::env::Socket;

/// Read at the first `https` connection, since that takes longer than a whole plain connect.
static NATIVE_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    for error in &found.errors {
        tracing::warn!(%error, "cannot read some of the system's root certificates");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    roots
});

/// The trusted root certificates and the client certificate for `https`. By default the system's
/// roots are trusted, and no certificate is presented.
#[derive(Clone, Default)]
pub struct HttpOptions {
    roots: Vec<CertificateDer<'static>>,
    without_native_roots: bool,
    identity: Option<Arc<CertifiedKey>>,
    /// Shared by clones, so that reconnects resume their TLS sessions.
    built: Arc<OnceLock<Arc<ClientConfig>>>,
}

/// A certificate or key that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CertificateError(String);

impl HttpOptions {
    /// Also trusts the root certificates in this PEM text.
    pub fn root_certificates(mut self, pem: &[u8]) -> Result<Self, CertificateError> {
        for root in certificates(pem)? {
            RootCertStore::empty()
                .add(root.clone())
                .map_err(|error| CertificateError(format!("unusable root certificate: {error}")))?;
            self.roots.push(root);
        }
        Ok(self.changed())
    }

    /// Trusts only the roots given to [`root_certificates`](Self::root_certificates).
    #[must_use]
    pub fn without_native_roots(mut self) -> Self {
        self.without_native_roots = true;
        self.changed()
    }

    /// Presents this certificate chain to servers that ask for one. Both arguments are PEM text.
    pub fn client_certificate(
        mut self,
        chain: &[u8],
        key: &[u8],
    ) -> Result<Self, CertificateError> {
        // The parser's error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| CertificateError("no unencrypted private key in the PEM text".into()))?;
        let identity = CertifiedKey::from_der(certificates(chain)?, key, &provider())
            .map_err(|error| CertificateError(format!("unusable client certificate: {error}")))?;
        self.identity = Some(Arc::new(identity));
        Ok(self.changed())
    }

    fn changed(self) -> Self {
        Self { built: Arc::default(), ..self }
    }

    fn build(&self) -> Arc<ClientConfig> {
        let mut roots =
            if self.without_native_roots { RootCertStore::empty() } else { NATIVE_ROOTS.clone() };
        roots.add_parsable_certificates(self.roots.iter().cloned());
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("a provider supports TLS 1.2 or 1.3")
            .with_root_certificates(roots);
        let mut config = match &self.identity {
            Some(identity) => builder
                .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone()))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Arc::new(config)
    }

    pub(super) async fn secure(
        &self,
        socket: Box<dyn Socket>,
        origin: &Origin,
    ) -> Result<Box<dyn Socket>, SendError> {
        let name = ServerName::try_from(origin.bare_host().to_owned()).map_err(|_| {
            SendError::permanent(format!("{origin} is not a name that TLS can verify"))
        })?;
        let connector = TlsConnector::from(self.built.get_or_init(|| self.build()).clone());
        match connector.connect(name, socket).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if is_untrusted(&error) => Err(SendError::permanent(format!(
                "cannot trust {origin}: {}",
                why_untrusted(&error)
            ))),
            Err(error) => {
                Err(SendError::unsent(format!("TLS handshake with {origin} failed: {error}")))
            }
        }
    }
}

/// rustls gives an expiry in seconds since 1970, beside the present time. A date is plainer, and is
/// the same at every attempt.
fn why_untrusted(error: &io::Error) -> String {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::ExpiredContext {
            not_after,
            ..
        })) => {
            let date = UNIX_EPOCH + Duration::from_secs(not_after.as_secs());
            format!("its certificate expired at {}", humantime::format_rfc3339_seconds(date))
        }
        _ => error.to_string(),
    }
}

impl fmt::Debug for HttpOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpOptions")
            .field("roots", &self.roots.len())
            .field("native_roots", &!self.without_native_roots)
            .field("client_certificate", &self.identity.is_some())
            .finish()
    }
}

/// The cryptography that the application installed for the process, or else ring's.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it builds everywhere without CMake"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, CertificateError> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => {
            Err(CertificateError("no certificate in the PEM text".into()))
        }
        Ok(found) => Ok(found),
        Err(_) => Err(CertificateError("a certificate in the PEM text is damaged".into())),
    }
}

fn is_untrusted(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(_))
    )
}
