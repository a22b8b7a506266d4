//! The servers as a client sees them.

mod file_format;
mod fixture;
mod front;
mod fuzz;
mod http;
mod oauth;
mod rmcp_client;
mod rules;
mod stdio;
mod upstream;
