//! What stands in front of an HTTP server: a balancer, a CDN, a redirect or a firewall.

use mcp_fault_servers::{Event, Transport};

use crate::fixture::*;

fn server(script: &str) -> Fixture {
    Fixture::on(Transport::Http, HANDSHAKE, script)
}

async fn open(fixture: &Fixture, path: &str, headers: &str) -> String {
    let (line, headers) = (format!("POST {path}"), format!("{POST_HEADERS}{headers}"));
    fixture.request(&line, &headers, &initialize().to_string()).await.read().await
}

#[tokio::test(start_paused = true)]
async fn only_the_balancers_cookie_leads_back_to_the_session() {
    for (returns_cookie, status) in [(true, "HTTP/1.1 202"), (false, "HTTP/1.1 404")] {
        let fixture = server("server.balancer = {}");
        let opened = open(&fixture, "/mcp", "").await;
        let cookie = field(&opened, "set-cookie: ").split(';').next().unwrap();
        let cookie = if returns_cookie { format!("cookie: {cookie}\r\n") } else { String::new() };
        let headers = in_session(&format!("{POST_HEADERS}{cookie}"));
        let mut next = fixture.request("POST /mcp", &headers, &initialized().to_string()).await;
        assert_has(&next.read().await, &[status]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_compressed_unless_the_request_rules_that_out() {
    for (accepts, is_compressed) in [
        ("", true),
        ("accept-encoding: br, GZIP\r\n", true),
        ("accept-encoding: identity\r\n", false),
        ("accept-encoding: gzip;q=0\r\n", false),
    ] {
        let reply = open(&server("server.compression = 'gzip'"), "/mcp", accepts).await;
        assert_eq!(reply.contains("content-encoding: gzip"), is_compressed, "{accepts}");
        assert_eq!(reply.contains("serverInfo\":{\"name"), !is_compressed, "{accepts}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_moved_endpoint_serves_only_at_its_new_address() {
    let fixture = server("server.moved.status = 308");
    assert_has(&open(&fixture, "/mcp", "").await, &["308", "location: ", "/mcp/\r\n"]);
    assert_has(&open(&fixture, "/mcp/", "").await, &["200", "protocolVersion"]);
}

#[tokio::test(start_paused = true)]
async fn a_firewall_wants_its_headers() {
    let fixture = server("server.required_headers = ['User-Agent']");
    assert_has(&open(&fixture, "/mcp", "").await, &["HTTP/1.1 403"]);
    assert_has(&open(&fixture, "/mcp", "user-agent: test\r\n").await, &["HTTP/1.1 200"]);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_picks_requests_by_a_header() {
    for (wanted, sent, fires) in [
        ("python", "user-agent: Python/3\r\n", true),
        ("python", "user-agent: node\r\n", false),
        ("*", "user-agent: node\r\n", true),
        ("*", "", false),
        ("", "", true),
        ("", "user-agent: node\r\n", false),
    ] {
        let fixture = server(&format!(
            "[[fault]]\nwhen.header.User-Agent = '{wanted}'\ndo.override.status = 418"
        ));
        let reply = open(&fixture, "/mcp", sent).await;
        assert_eq!(reply.contains("HTTP/1.1 418"), fires, "{wanted:?} {sent:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_finds_nothing_to_change_says_so() {
    for (pointer, reported) in [("/result/serverInfo", 0), ("/result/nothing", 1)] {
        let fixture = server(&format!(
            "[[fault]]\nwhen.method = 'initialize'\ndo.override.remove = ['{pointer}']"
        ));
        open(&fixture, "/mcp", "").await;
        assert_eq!(fixture.count(|event| matches!(event, Event::NoEffect { .. })), reported);
    }
}
