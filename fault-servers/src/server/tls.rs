//! HTTPS, with an authority and certificates that the server makes itself.

use std::{collections::BTreeMap, error::Error, sync::Arc};

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, date_time_ymd,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{
    LazyConfigAcceptor,
    rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer, server::Acceptor},
    server::TlsStream,
};

use crate::fault::Certificate;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;
/// The name that a client asks for, and the fault.
type Wanted = (String, Option<Certificate>);

/// Names that a client may ask for, past which the certificates made so far are dropped.
const MAX_KEPT: usize = 32;

pub(super) struct Authority {
    root: CertifiedIssuer<'static, KeyPair>,
    kept: Mutex<BTreeMap<Wanted, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Fallible<Self> {
        Ok(Self { root: root("mcp-chaos test authority")?, kept: Mutex::default() })
    }

    pub fn pem(&self) -> String {
        self.root.pem()
    }

    /// Performs the handshake, with a certificate for the name that the client asks for. One that
    /// asks for none has dialled a loopback address.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        fault: Option<Certificate>,
    ) -> Option<TlsStream<S>> {
        let started = LazyConfigAcceptor::new(Acceptor::default(), socket).await.ok()?;
        let name = started.client_hello().server_name().unwrap_or("localhost").to_owned();
        let config = self.config(name, fault).ok()?;
        started.into_stream(config).await.ok()
    }

    fn config(&self, name: String, fault: Option<Certificate>) -> Fallible<Arc<ServerConfig>> {
        let mut kept = self.kept.lock();
        if let Some(config) = kept.get(&(name.clone(), fault)) {
            return Ok(config.clone());
        }
        let names = match fault {
            Some(Certificate::WrongName) => vec!["other.invalid"],
            _ => vec![&name, "127.0.0.1", "::1"],
        };
        let mut params =
            CertificateParams::new(Vec::from_iter(names.into_iter().map(String::from)))?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        if fault == Some(Certificate::Expired) {
            params.not_after = date_time_ymd(2001, 1, 1);
        }
        let key = KeyPair::generate()?;
        let certificate = match fault {
            Some(Certificate::Untrusted) => params.signed_by(&key, &*root("a stranger")?)?,
            _ => params.signed_by(&key, &self.root)?,
        };
        #[allow(deprecated, reason = "ring builds everywhere, and these keys protect nothing")]
        let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.into()],
                PrivateKeyDer::try_from(key.serialize_der())?,
            )?;
        if kept.len() == MAX_KEPT {
            kept.clear();
        }
        Ok(kept.entry((name, fault)).or_insert(Arc::new(config)).clone())
    }
}

fn root(name: &str) -> Fallible<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}
