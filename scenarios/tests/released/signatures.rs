//! Macros that compile only if an item still has the shape that they spell out.

#![allow(dead_code, reason = "signatures are compiled, never run")]

pub use std::{
    collections::BTreeMap,
    error::Error as StdError,
    fmt::{Debug, Display},
    path::PathBuf,
    time::Duration,
};

pub use schemars::JsonSchema;
pub use serde::{Serialize, de::DeserializeOwned};
pub use serde_json::{Value, json};

pub trait Threadsafe: Send + Sync {}

impl<T: Send + Sync> Threadsafe for T {}

pub trait Serde: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Serde for T {}

macro_rules! implements {
    ($type:ty: $($bound:path),*) => {{
        fn check<T: $($bound +)*>() {}
        check::<$type>();
    }};
}

macro_rules! variants {
    ($type:ident: $($variant:ident $({ $($field:tt: $field_type:ty),* })?),*) => {
        let _ = |value: &$type| {$(
            variant!(value, $type::$variant $($(, $field: $field_type)*)?);
        )*};
    };
}

macro_rules! variant {
    ($value:ident, $path:path) => {
        let _ = matches!($value, $path);
    };
    ($value:ident, $path:path, $($field:tt: $field_type:ty),*) => {$(
        if let $path { $field: field, .. } = $value {
            let _: &$field_type = field;
        }
    )*};
}

macro_rules! fields {
    ($type:ty: $($field:ident: $field_type:ty),*) => {
        let _ = |value: &$type| {$(
            let _: &$field_type = &value.$field;
        )*};
    };
}

macro_rules! functions {
    ($type:ty: $($name:ident($($argument:ty),*) -> $result:ty),*) => {$(
        let _: fn($($argument),*) -> $result = <$type>::$name;
    )*};
}
