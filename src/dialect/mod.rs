//! PostgreSQL's meaning for queries: its answer, or a refusal.

mod functions;
mod registry;
mod relational;
mod typed;
mod types;
