//! Benchmarks of reconnect latency and simulation speed.
