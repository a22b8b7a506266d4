//! The servers as a client sees them.

mod fuzz;
mod http;
mod oauth;
mod rig;
mod rmcp_client;
mod rules;
mod stdio;
mod upstream;
mod vocabulary;
