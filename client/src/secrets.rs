//! The credentials that a server is given, and must not be able to echo into a log or an error.

use std::{cmp::Reverse, mem, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use crate::{
    config::{Endpoint, HttpEndpoint},
    env::Command,
    failure::Failure,
};

/// A shorter value would match ordinary words.
const MIN_BYTES: usize = 6;
/// Some hosts put the key in the URL's path. A segment this long with a digit in it is taken for
/// one.
const KEY_IN_PATH_BYTES: usize = 16;

#[derive(Default)]
pub(crate) struct Secrets(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The longest first, since one may contain another.
    of_entry: Vec<String>,
    /// The present OAuth token, and the one before it, which requests in flight may carry.
    tokens: [String; 2],
}

impl Secrets {
    pub fn learn_entry(&self, endpoint: &Endpoint) {
        let mut found = Found::default();
        match endpoint {
            Endpoint::Stdio(command) => found.command(command),
            Endpoint::Http(http) => found.http(http),
        }
        found.0.sort_by_key(|secret| Reverse(secret.len()));
        self.0.lock().of_entry = found.0;
    }

    pub fn learn_bearer(&self, bearer: &HeaderValue) {
        let token = bearer.to_str().unwrap_or_default().trim_start_matches("Bearer ");
        let [present, last] = &mut self.0.lock().tokens;
        if token != present && token != last {
            *last = mem::replace(present, token.to_owned());
        }
    }

    pub fn mask(&self, text: &str) -> String {
        let known = self.0.lock();
        let secrets =
            known.tokens.iter().chain(&known.of_entry).filter(|secret| secret.len() >= MIN_BYTES);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }

    pub fn mask_failure(&self, failure: &mut Failure) {
        failure.message = self.mask(&failure.message).into();
        if let Some(error) = failure.rpc.as_mut().map(Arc::make_mut) {
            error.message = self.mask(&error.message).into();
            if let Some(data) = &mut error.data {
                self.mask_json(data);
            }
        }
    }

    fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(members) => {
                members.values_mut().for_each(|member| self.mask_json(member))
            }
            _ => {}
        }
    }
}

/// The secrets of an entry, in each form in which a server may repeat them.
#[derive(Default)]
struct Found(Vec<String>);

impl Found {
    fn command(&mut self, command: &Command) {
        for (name, value) in &command.env {
            self.setting(name, value);
        }
        let mut flag = "";
        for arg in &command.args {
            if !arg.starts_with('-') {
                self.setting(flag, arg);
            }
            // As in `--token=x`, `API_KEY=x` and `Authorization: x`.
            let pair =
                arg.split_once(['=', ':']).inspect(|(name, value)| self.setting(name, value));
            flag = if arg.starts_with('-') && pair.is_none() { arg } else { "" };
        }
    }

    fn http(&mut self, http: &HttpEndpoint) {
        for (name, value) in &http.headers {
            self.setting(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
        }
        self.url(&http.url, |_| true);
        self.0.extend(http.oauth.as_ref().and_then(|oauth| oauth.client_secret.clone()));
    }

    fn setting(&mut self, name: &str, value: &str) {
        if let Ok(url) = Url::parse(value) {
            self.url(&url, is_credential);
        }
        if !is_credential(name) {
            return;
        }
        let value = value.trim();
        if let Some(encoded) = value.strip_prefix("Basic ") {
            let pair = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            self.0.extend(String::from_utf8_lossy(&pair).splitn(2, ':').map(str::to_owned));
        }
        // A token is echoed without its scheme, and a key in PEM is logged a line at a time.
        let token = value.trim_start_matches("Bearer ").trim_start_matches("Basic ");
        self.0.extend(token.lines().map(str::to_owned));
    }

    fn url(&mut self, url: &Url, is_secret: fn(&str) -> bool) {
        let query =
            url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let values = query.filter(|(name, _)| is_secret(name)).map(|(_, value)| value);
        let is_key = |segment: &&str| {
            segment.len() >= KEY_IN_PATH_BYTES && segment.contains(char::is_numeric)
        };
        let path = if matches!(url.scheme(), "http" | "https") { url.path() } else { "" };
        let keys = path.split('/').filter(is_key);
        for value in values.chain(keys).chain(url.password()) {
            self.0.extend([
                value.to_owned(),
                percent_decode_str(value).decode_utf8_lossy().into_owned(),
            ]);
        }
    }
}

fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "cookie", "credential", "key", "pass", "secret", "token"]
        .iter()
        .any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ServerConfig;

    fn masked(entry: &ServerConfig, text: &str) -> String {
        let secrets = Secrets::default();
        secrets.learn_entry(&entry.resolve(&|_| None).unwrap());
        secrets.mask(text).replace("[redacted]", "*")
    }

    #[test]
    fn a_childs_secrets_are_found_in_its_arguments_and_variables() {
        let args =
            ["--token", "hunter1", "--api-key=hunter2", "visible", "pg://me:hunter%403@db/orders"];
        let entry = ServerConfig::stdio("server", args)
            .env("PRIVATE_KEY", "hunter4\nhunter5")
            .env("LONGER_KEY", "hunter1-and-more");
        let echo = "hunter1 hunter2 hunter@3 hunter%403 hunter5 hunter1-and-more visible orders";
        assert_eq!(masked(&entry, echo), "* * * * * * visible orders");
    }

    #[test]
    fn a_remote_servers_secrets_are_found_in_its_url_and_headers() {
        let entry = ServerConfig::http("http://me:hunter1@host/mcp?k=hunter2")
            .header("X-Api-Key", "hunter3")
            .header("X-Team", "visible");
        assert_eq!(
            masked(&entry, "hunter1 bWU6aHVudGVyMQ== hunter2 hunter3 visible"),
            "* * * * visible"
        );
    }

    #[test]
    fn a_key_in_a_urls_path_is_a_secret_and_the_rest_of_the_path_is_not() {
        let path = "/version2/hunter1hunter2hu/streamable-endpoint";
        let url = format!("https://host{path}");
        for entry in [ServerConfig::http(&url), ServerConfig::stdio("proxy", [&url])] {
            assert_eq!(masked(&entry, path), "/version2/*/streamable-endpoint");
        }
    }
}
