//! The cookies of one connection, by which a load balancer finds the node that has its session.

use cookie_store::CookieStore;
use http::{HeaderMap, HeaderValue, Uri, header};
use parking_lot::Mutex;
use url::Url;

/// The limits that RFC 6265 asks a client to allow for one site.
const MAX_COOKIES: usize = 50;
const MAX_COOKIE_BYTES: usize = 4096;

/// `None` until a server sets a cookie, which few do.
#[derive(Default)]
pub(super) struct Cookies(Mutex<Option<CookieStore>>);

impl Cookies {
    /// Adds the cookies that belong to `uri`, after any that the entry sets itself.
    pub fn attach(&self, uri: &Uri, headers: &mut HeaderMap) -> Option<()> {
        let store = self.0.lock();
        let (store, url) = (store.as_ref()?, Url::parse(&uri.to_string()).ok()?);
        let mut pairs: Vec<_> =
            store.get_request_values(&url).map(|(name, value)| format!("{name}={value}")).collect();
        pairs.sort();
        let own = headers.get(header::COOKIE).and_then(|own| own.to_str().ok()).map(str::to_owned);
        let all = Vec::from_iter(own.into_iter().chain(pairs)).join("; ");
        let mut value = HeaderValue::try_from(all).ok().filter(|value| !value.is_empty())?;
        value.set_sensitive(true);
        headers.insert(header::COOKIE, value);
        Some(())
    }

    /// Keeps the cookies that a response from `uri` sets.
    pub fn remember(&self, uri: &Uri, headers: &HeaderMap) {
        let lines = headers.get_all(header::SET_COOKIE).iter().filter_map(|it| it.to_str().ok());
        for line in lines.filter(|line| line.len() <= MAX_COOKIE_BYTES) {
            let Ok(url) = Url::parse(&uri.to_string()) else { return };
            let mut store = self.0.lock();
            let store = store.get_or_insert_default();
            // A cookie that cannot be read, or is for another site, is ignored.
            let Ok(cookie) = cookie_store::Cookie::parse(line, &url) else { continue };
            let is_known = store.iter_any().any(|known| {
                (known.name(), &known.domain, &known.path)
                    == (cookie.name(), &cookie.domain, &cookie.path)
            });
            if is_known || store.iter_any().count() < MAX_COOKIES {
                _ = store.insert(cookie.into_owned(), &url);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(cookies: &Cookies, uri: &str, line: &str) {
        let headers = HeaderMap::from_iter([(header::SET_COOKIE, line.parse().unwrap())]);
        cookies.remember(&uri.parse().unwrap(), &headers);
    }

    fn sent(cookies: &Cookies, uri: &str, mut headers: HeaderMap) -> Option<String> {
        cookies.attach(&uri.parse().unwrap(), &mut headers);
        Some(headers.get(header::COOKIE)?.to_str().unwrap().to_owned())
    }

    #[test]
    fn a_cookie_goes_back_to_its_own_site_until_it_is_replaced_or_removed() {
        let (cookies, home) = (Cookies::default(), "http://a.test/mcp");
        for line in ["node=1; Path=/", "node=2; Path=/", "old=1", "old=; Max-Age=0", "s=1; Secure"]
        {
            set(&cookies, home, line);
        }
        set(&cookies, "http://b.test/", "stolen=1; Domain=a.test");
        assert_eq!(sent(&cookies, home, HeaderMap::new()).as_deref(), Some("node=2"));
        assert_eq!(sent(&cookies, "http://c.test/mcp", HeaderMap::new()), None);
        let own = HeaderMap::from_iter([(header::COOKIE, "key=k".parse().unwrap())]);
        assert_eq!(sent(&cookies, home, own).as_deref(), Some("key=k; node=2"));
    }

    #[test]
    fn a_flood_of_cookies_is_capped_and_the_first_can_still_change() {
        let (cookies, home) = (Cookies::default(), "http://a.test/");
        (0..1_000).for_each(|n| set(&cookies, home, &format!("c{n}=old")));
        set(&cookies, home, "c0=new");
        let sent = sent(&cookies, home, HeaderMap::new()).unwrap();
        assert_eq!((sent.split("; ").count(), sent.starts_with("c0=new")), (MAX_COOKIES, true));
    }
}
