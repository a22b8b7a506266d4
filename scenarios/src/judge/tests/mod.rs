//! The judge's tests.
