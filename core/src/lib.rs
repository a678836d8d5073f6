//! What `pramen` and `pramen-udfs` both build on: the error type, events, options, Arrow values as
//! text and JSON, spilling, and the shared ways to reach files, SQLite, HTTP and AWS.
//!
//! Both crates re-export what their users need from here.

#![warn(missing_docs)]

pub mod aws;
pub mod error;
mod event;
mod extension_type;
mod http;
pub mod json;
pub mod memory;
mod options;
pub mod record;
mod rejects;
mod scalar;
pub mod spill;
pub mod sqlite;
mod storage;
pub mod text;
mod usage;

pub use self::error::{Cause, Class, Error, Fault, Result};
pub use self::event::{Activity, Event, Events};
pub use self::http::http_client;
pub use self::options::Options;
pub use self::rejects::{Reject, Rejects};
pub use self::storage::{create_private_folder, newer_format};
pub use self::usage::{ModelUsage, Usage, UsageByModel};
