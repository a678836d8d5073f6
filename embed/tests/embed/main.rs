//! Tests of the public API on tiny models with random weights. `make_fixtures.py` wrote the models
//! and their expected vectors.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod first_release;
mod malformed;
mod model;
mod reference;
mod refusals;
mod windows;
