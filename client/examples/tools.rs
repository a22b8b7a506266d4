//! Starts the servers of an `mcpServers` file and lists their tools:
//! `cargo run --example tools -- mcp.json`

use mcp_resilient_client::{Client, Pool};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::env::args().nth(1).ok_or("name a file with `mcpServers` in it")?;
    let pool = Pool::new(Client::builder());
    for problem in pool.follow(file).map_err(|error| error.to_string())? {
        eprintln!("skipped: {problem}");
    }
    for (server, error) in pool.ready().await {
        eprintln!("{server} is down, and will be tried again: {error}");
    }
    for entry in pool.tools().iter() {
        println!("{}", entry.name);
    }
    pool.close().await;
    Ok(())
}
