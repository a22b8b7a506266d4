//! The HTTP client against scripted peers on in-memory sockets.

use std::{collections::VecDeque, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::Method;
use parking_lot::Mutex;
use rcgen::{CertifiedKey, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    join,
    time::{Instant, advance},
};
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::env::{Child, Command, Socket};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// Hands out the sockets that a test has prepared, and refuses any other dial.
#[derive(Default)]
struct Network {
    vars: Vec<(&'static str, &'static str)>,
    expected: Mutex<VecDeque<(&'static str, DuplexStream)>>,
}

impl Network {
    fn expect(&self, address: &'static str) -> DuplexStream {
        let (client, server) = duplex(64 * 1024);
        self.expected.lock().push_back((address, client));
        server
    }
}

impl Environment for Network {
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, std::io::Result<Box<dyn Socket>>> {
        let next =
            self.expected.lock().pop_front().filter(|(to, _)| *to == format!("{host}:{port}"));
        async {
            Ok(Box::new(next.ok_or(std::io::ErrorKind::ConnectionRefused)?.1) as Box<dyn Socket>)
        }
        .boxed()
    }

    fn spawn(&self, _: &Command) -> BoxFuture<'static, std::io::Result<Child>> {
        unreachable!("HTTP starts no process")
    }

    fn sleep_until(&self, _: Instant) -> BoxFuture<'static, ()> {
        unreachable!("the HTTP client has no timer")
    }

    fn seed(&self) -> u64 {
        0
    }

    fn var(&self, name: &str) -> Option<String> {
        self.vars.iter().find(|var| var.0 == name).map(|var| var.1.to_owned())
    }
}

fn setup(
    vars: &[(&'static str, &'static str)],
    options: &HttpOptions,
) -> (Arc<Network>, HttpClient) {
    let network = Arc::new(Network { vars: vars.to_vec(), ..Network::default() });
    (network.clone(), HttpClient::new(network, options))
}

fn plain() -> (Arc<Network>, HttpClient) {
    setup(&[], &HttpOptions::default())
}

fn request(method: Method, url: &str) -> Request<Bytes> {
    let request = Request::builder().method(method).uri(url).header("accept", "text/plain");
    request
        .header("x-key", "hunter2")
        .header("mcp-session-id", "hunter2")
        .body(Bytes::new())
        .unwrap()
}

async fn fetch(client: &HttpClient, method: Method, url: &str) -> Result<Bytes, SendError> {
    let response = Site::default().send(request(method, url), |hop| client.send(hop)).await?;
    Ok(collect(response.into_body(), 100).await.unwrap())
}

/// Reads a request, which has no body, and writes `reply`.
async fn answer(socket: &mut impl Socket, reply: &str) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(socket.read_u8().await.unwrap());
    }
    socket.write_all(reply.as_bytes()).await.unwrap();
    String::from_utf8(head).unwrap()
}

/// A POST to `http://a/` that must arrive on this socket.
async fn round_trip(client: &HttpClient, socket: &mut DuplexStream, reply: &str) {
    let fetched =
        async { assert_eq!(fetch(client, Method::POST, "http://a/").await.unwrap(), "ok") };
    join!(fetched, answer(socket, reply));
}

fn is_closed(socket: &mut DuplexStream) -> bool {
    socket.read_u8().now_or_never().is_some_and(|read| read.is_err())
}

fn redirect(status: u16, to: &str) -> String {
    format!("HTTP/1.1 {status} Moved\r\nlocation: {to}\r\ncontent-length: 0\r\n\r\n")
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_reused_until_it_has_idled_too_long_and_closes_with_the_client() {
    let (network, client) = plain();
    let (mut first, mut second) = (network.expect("a:80"), network.expect("a:80"));
    round_trip(&client, &mut first, &OK.replace("OK\r\n", "OK\r\nkeep-alive: timeout=20\r\n"))
        .await;
    advance(Duration::from_secs(18)).await;
    round_trip(&client, &mut first, OK).await;
    advance(Duration::from_secs(4)).await;
    round_trip(&client, &mut second, OK).await;
    assert!(is_closed(&mut first) && !is_closed(&mut second));
    drop(client);
    assert!(is_closed(&mut second));
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_the_server_closed_while_idle_costs_no_request() {
    let (network, client) = plain();
    round_trip(&client, &mut network.expect("a:80"), OK).await;
    round_trip(&client, &mut network.expect("a:80"), OK).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_hang_up_on_a_reused_connection_a_get_is_sent_again_and_a_post_is_not() {
    for (method, repeated) in [(Method::GET, true), (Method::POST, false)] {
        let (network, client) = plain();
        let (mut first, mut second) = (network.expect("a:80"), network.expect("a:80"));
        round_trip(&client, &mut first, OK).await;
        tokio::spawn(async move {
            answer(&mut first, "").await;
            drop(first);
            answer(&mut second, OK).await;
        });
        match fetch(&client, method, "http://a/").await {
            Ok(_) => assert!(repeated),
            Err(error) => assert!(!repeated && error.may_have_been_sent(), "{error}"),
        }
    }
}

#[tokio::test]
async fn a_refused_dial_is_known_to_be_unsent_and_quotes_no_path() {
    let error = fetch(&plain().1, Method::POST, "http://a/hunter2").await.unwrap_err();
    assert!(!error.may_have_been_sent() && !error.is_permanent());
    assert_eq!(error.to_string(), "cannot connect to a:80: connection refused");
}

#[tokio::test(start_paused = true)]
async fn a_released_stream_keeps_its_connection_and_a_dropped_one_closes_it() {
    const STREAM: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n";
    let (network, client) = plain();
    let mut socket = network.expect("a:80");
    let (response, _) =
        join!(client.send(request(Method::POST, "http://a/")), answer(&mut socket, STREAM));
    response.unwrap().into_body().release();
    socket.write_all(b"0\r\n\r\n").await.unwrap();
    let dropped = async { drop(client.send(request(Method::POST, "http://a/")).await.unwrap()) };
    join!(dropped, answer(&mut socket, STREAM));
    assert!(is_closed(&mut socket));
}

#[tokio::test(start_paused = true)]
async fn credentials_follow_a_redirect_only_until_it_first_leaves_the_origin() {
    let (network, client) = plain();
    let (mut home, mut away) = (network.expect("a:80"), network.expect("a:81"));
    let servers = async {
        answer(&mut home, &redirect(307, "/next")).await;
        let same = answer(&mut home, &redirect(308, "http://a:81/x")).await;
        (
            same,
            answer(&mut away, &redirect(307, "http://a/back")).await,
            answer(&mut home, OK).await,
        )
    };
    let (_, (same, other, back)) =
        join!(fetch(&client, Method::POST, "http://a/").map(Result::unwrap), servers);
    assert!(same.starts_with("POST /next ") && same.contains("x-key: hunter2"), "{same}");
    assert!(other.contains("accept: text/plain") && other.contains("host: a:81"), "{other}");
    assert!(!other.contains("hunter2") && !back.contains("hunter2"), "{other}{back}");
}

#[tokio::test(start_paused = true)]
async fn a_post_that_may_have_run_is_not_redirected_and_a_loop_ends() {
    let (network, client) = plain();
    let (mut socket, see_other, again) =
        (network.expect("a:80"), redirect(303, "/"), redirect(307, "/"));
    let (response, _) =
        join!(client.send(request(Method::POST, "http://a/")), answer(&mut socket, &see_other));
    assert_eq!(response.unwrap().status(), 303);
    let server = async {
        for _ in 0..=redirect::MAX_HOPS {
            answer(&mut socket, &again).await;
        }
    };
    let (outcome, ()) = join!(fetch(&client, Method::POST, "http://a/"), server);
    assert_eq!(outcome.unwrap_err().to_string(), "more than 5 redirects");
}

#[tokio::test]
async fn plain_http_goes_to_the_proxy_unless_the_host_is_exempt() {
    let vars = [("HTTP_PROXY", "http://me:pw@proxy:3128"), ("no_proxy", ".inside")];
    for (url, address, start) in [
        ("http://a/mcp", "proxy:3128", "GET http://a/mcp "),
        ("http://b.inside/mcp", "b.inside:80", "GET /mcp "),
        ("http://[::1]:7/mcp", "::1:7", "GET /mcp "),
    ] {
        let (network, client) = setup(&vars, &HttpOptions::default());
        let mut socket = network.expect(address);
        let (_, head) =
            join!(fetch(&client, Method::GET, url).map(Result::unwrap), answer(&mut socket, OK));
        assert!(head.starts_with(start), "{head}");
        assert_eq!(head.contains("proxy-authorization: Basic bWU6cHc="), address == "proxy:3128");
    }
}

#[tokio::test]
async fn a_star_exempts_names_and_addresses_from_the_proxy() {
    let vars = [("HTTP_PROXY", "http://proxy:3128"), ("NO_PROXY", "a, *")];
    for (url, address) in [("http://b/mcp", "b:80"), ("http://127.0.0.1:7/mcp", "127.0.0.1:7")] {
        let (network, client) = setup(&vars, &HttpOptions::default());
        let mut socket = network.expect(address);
        let (_, head) =
            join!(fetch(&client, Method::GET, url).map(Result::unwrap), answer(&mut socket, OK));
        assert!(head.starts_with("GET /mcp "), "{head}");
    }
}

fn identity(name: &str) -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed([name.to_owned()]).unwrap()
}

fn trusting(server: &CertifiedKey<KeyPair>) -> HttpOptions {
    HttpOptions::default()
        .without_native_roots()
        .root_certificates(server.cert.pem().as_bytes())
        .unwrap()
}

/// A server that insists on this client.
fn acceptor(server: &CertifiedKey<KeyPair>, client: &CertifiedKey<KeyPair>) -> TlsAcceptor {
    let mut roots = RootCertStore::empty();
    roots.add(client.cert.der().clone()).unwrap();
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()).build().unwrap();
    let key = PrivateKeyDer::from_pem_slice(server.signing_key.serialize_pem().as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![server.cert.der().clone()], key);
    Arc::new(config.unwrap()).into()
}

#[tokio::test]
async fn https_is_tunnelled_shows_the_client_certificate_and_is_never_downgraded() {
    let (server, me) = (identity("a"), identity("me"));
    let options = trusting(&server)
        .client_certificate(me.cert.pem().as_bytes(), me.signing_key.serialize_pem().as_bytes());
    let (network, client) = setup(&[("https_proxy", "me:pw@proxy:3128")], &options.unwrap());
    let mut socket = network.expect("proxy:3128");
    let peers = async {
        let connect = answer(&mut socket, "HTTP/1.0 200 Established\r\n\r\n").await;
        let mut inner = acceptor(&server, &me).accept(socket).await.unwrap();
        (connect, answer(&mut inner, &redirect(307, "http://a/")).await, inner)
    };
    let (outcome, (connect, inner, _open)) =
        join!(fetch(&client, Method::GET, "https://a/mcp"), peers);
    assert!(
        connect.starts_with("CONNECT a:443 ")
            && connect.contains("bWU6cHc=")
            && !connect.contains("hunter2")
    );
    assert!(inner.starts_with("GET /mcp ") && !inner.contains("proxy-authorization"), "{inner}");
    assert_eq!(outcome.unwrap_err().to_string(), "a:443 redirects from https to plain http");
}

#[tokio::test]
async fn a_proxy_that_opens_no_tunnel_leaves_the_request_unsent() {
    let endless = format!("HTTP/1.1 200 OK\r\nx: {}", "x".repeat(40_000));
    for (reply, cause) in [
        ("HTTP/1.1 407 No\r\ncontent-length: 9\r\n\r\n", "407 Proxy Authentication Required"),
        ("SSH-2.0\r\n\r\n", "invalid HTTP version"),
        ("HTTP/1.1 200", "connection closed"),
        (&endless, "too large"),
    ] {
        let (network, client) = setup(&[("https_proxy", "proxy:3128")], &HttpOptions::default());
        let mut socket = network.expect("proxy:3128");
        let proxy = async move { answer(&mut socket, reply).await };
        let error = join!(fetch(&client, Method::POST, "https://a/"), proxy).0.unwrap_err();
        assert!(!error.may_have_been_sent() && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_certificate_from_elsewhere_or_for_another_name_is_a_permanent_error() {
    let (right, misnamed) = (identity("a"), identity("b"));
    for (shown, trusted) in [(&right, &misnamed), (&misnamed, &misnamed)] {
        let (network, client) = setup(&[], &trusting(trusted));
        let handshake = acceptor(shown, &right).accept(network.expect("a:443"));
        let error = join!(fetch(&client, Method::GET, "https://a/"), handshake).0.unwrap_err();
        assert!(error.is_permanent() && !error.may_have_been_sent(), "{error}");
    }
}

#[test]
fn unusable_certificates_are_refused_when_they_are_given() {
    let (one, other) = (identity("a"), identity("b"));
    assert!(HttpOptions::default().root_certificates(b"not PEM").is_err());
    let key = other.signing_key.serialize_pem();
    assert!(
        HttpOptions::default()
            .client_certificate(one.cert.pem().as_bytes(), key.as_bytes())
            .is_err()
    );
}
