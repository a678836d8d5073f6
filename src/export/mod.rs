//! `COPY ... TO`: rows into files, which appear whole when the run commits.
//!
//! The `target` checks the statement, and its `sink` writes each file as a `draft` under a hidden
//! name. The run's `pending` files are then made durable, or sent as an `upload`, and published in
//! its commit. A `manifest` lets a later run finish what a crash interrupted. The encoding itself
//! is up to each format, in [`crate::source`].

mod draft;
mod manifest;
mod pending;
mod sink;
mod target;
mod upload;

pub(crate) use self::manifest::UnfinishedManifest;
pub(crate) use self::pending::PendingFiles;
pub(crate) use self::target::{FileTarget, is_folder};
