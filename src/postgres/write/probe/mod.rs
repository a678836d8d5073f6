//! Asking the table which of a query's rows its write would drop, before answers are bought for
//! them.
//!
//! The query gets a filter on a [`marker`] function of its keys, which the planner of calls puts
//! beneath them as it does any cheap filter. An operator in [`exec`] then takes the marker's place,
//! and looks up the keys of each batch. So the cost does not grow with the table.

mod exec;
mod marker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::datatypes::FieldRef;
use pramen_core::text::to_text;
use tokio_postgres::types::Type;

#[cfg(feature = "cluster")]
pub(crate) use self::exec::ProbeExec;
pub(crate) use self::exec::with_probes;
use crate::Result;
use crate::postgres::catalog::{Column, TargetName};
use crate::postgres::connect::Connection;
use crate::postgres::transaction::PostgresRun;
use crate::postgres::types::PgType;
use crate::sql::quote::{joined, list};

/// Which rows of its query a write acts on.
#[derive(Debug, Clone)]
pub(crate) struct Wanted {
    /// Those whose key is not in the table.
    pub(crate) new_keys: bool,
    /// Those whose key is in a row of the table that meets this SQL.
    pub(crate) matches_if: String,
}

/// The lookups for one write.
#[derive(Debug)]
pub(crate) struct Probe {
    /// The attached name.
    database: String,
    /// The query for the position of each key that is not wanted, counting from 1.
    query: String,
    /// Keys that are in the table may be dropped.
    pub(super) drops_matches: bool,
    is_off: AtomicBool,
    dropped_rows: AtomicU64,
}

impl Probe {
    /// For a write to `target` in `database`, which matches rows on `keys`.
    pub(crate) fn new(
        database: &str,
        target: &TargetName,
        keys: &[&Column],
        wanted: Wanted,
    ) -> Self {
        let own = target.qualifier();
        let names = || (1..=keys.len()).map(|number| format!("_pramen_key_{number}"));
        let equalities = keys.iter().zip(names()).map(|(column, name)| {
            let sql_type = match column.pg_type {
                PgType::Int2 | PgType::Int4 => "bigint",
                _ => column
                    .base_type
                    .as_ref()
                    .unwrap_or(&column.unbounded_sql_type),
            };
            format!("{own}.{} = {name}::{sql_type}", column.name)
        });
        let matches = format!("SELECT FROM {target} WHERE {}", joined(equalities, " AND "));
        let mut is_dropped = format!("NOT EXISTS ({matches} AND {})", wanted.matches_if);
        if wanted.new_keys {
            is_dropped += &format!(" AND EXISTS ({matches})");
        }
        let query = format!(
            "SELECT _pramen_position FROM unnest({}) WITH ORDINALITY _pramen_keys \
             ({names}, _pramen_position) WHERE num_nulls({names}) = 0 AND {is_dropped}",
            list((1..=keys.len()).map(|number| format!("${number}"))),
            names = list(names())
        );
        Self {
            database: database.to_owned(),
            query,
            drops_matches: wanted.matches_if != "true",
            is_off: AtomicBool::new(false),
            dropped_rows: AtomicU64::new(0),
        }
    }

    /// Whether the text of a value of `field` names just the key that the write would send for
    /// `column`.
    pub(crate) fn can_look_up(field: &FieldRef, column: &Column) -> bool {
        match column.pg_type {
            PgType::Int2 | PgType::Int4 | PgType::Int8 => field.data_type().is_signed_integer(),
            PgType::Text(_) => field.data_type().is_string(),
            PgType::Numeric(_) | PgType::Uuid | PgType::Date | PgType::Timestamp { .. } => {
                column.keeps_order_of(field)
            }
            _ => false,
        }
    }

    /// Has it keep every row, for a write that must see them all.
    pub(crate) fn turn_off(&self) {
        self.is_off.store(true, Ordering::Relaxed);
    }

    /// How many rows it has dropped so far.
    pub(super) fn dropped_rows(&self) -> u64 {
        self.dropped_rows.load(Ordering::Relaxed)
    }

    /// For each of so many `rows`, whether the write may act on it. `keys` are its key's columns.
    async fn wanted(
        &self,
        run: &PostgresRun,
        keys: &[(FieldRef, ArrayRef)],
        rows: usize,
    ) -> Result<BooleanArray> {
        let mut is_wanted = vec![true; rows];
        if self.is_off.load(Ordering::Relaxed) || rows == 0 {
            return Ok(is_wanted.into());
        }
        let mut texts = Vec::new();
        for (field, values) in keys {
            texts.push(to_text(field, values)?);
        }
        // The server takes no NUL. Such a row is kept, and the write refuses it.
        let sendable = |text| Option::filter(text, |text: &&str| !text.contains('\0'));
        let columns: Vec<Vec<Option<&str>>> = texts
            .iter()
            .map(|column| column.iter().map(sendable).collect())
            .collect();
        let parameters: Vec<_> = columns
            .iter()
            .map(|own| (own as _, Type::TEXT_ARRAY))
            .collect();
        let database = run.database(&self.database)?;
        let positions = run
            .read_in_utc(&database, |connection: Arc<Connection>| async move {
                connection.column::<i64>(&self.query, &parameters).await
            })
            .await?;
        self.dropped_rows
            .fetch_add(positions.len() as u64, Ordering::Relaxed);
        for position in positions {
            if let Some(row) = is_wanted.get_mut(position as usize - 1) {
                *row = false;
            }
        }
        Ok(is_wanted.into())
    }
}
