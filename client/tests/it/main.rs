//! The library's public API, against fault servers in memory and on a paused clock.

mod auth;
mod entries;
mod pool;
mod requests;
mod world;
