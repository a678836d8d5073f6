//! `TABLESAMPLE`, which keeps each row with some probability.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, TableSampleKind, TableSampleMethod, TableSampleUnit};

use super::pending::filter;
use super::scope::{Scope, Source, visible};
use super::{Binder, refusal};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

impl Binder<'_> {
    /// `SYSTEM` may choose its blocks as it likes, so it samples single rows too. With `REPEATABLE`
    /// a row's values decide, because rows have no fixed order.
    pub(super) fn sample(&mut self, source: Source, sample: &TableSampleKind) -> Result<Source> {
        let (TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) =
            sample;
        let percent = match (&sample.name, &sample.quantity) {
            (Some(TableSampleMethod::Bernoulli | TableSampleMethod::System), Some(quantity))
                if quantity.unit != Some(TableSampleUnit::Rows)
                    && sample.bucket.is_none()
                    && sample.offset.is_none() =>
            {
                self.percent(&quantity.value)?
            }
            _ => {
                return Err(refusal(
                    "this form of sample",
                    "write TABLESAMPLE BERNOULLI (percent) [REPEATABLE (seed)]",
                ));
            }
        };
        let draw = match &sample.seed {
            Some(seed) => {
                let mut args = vec![Typed::text(seed.value.to_string())];
                args.extend(visible(&source.scope.columns).map(|column| column.value.clone()));
                self.resolver.call("repeatable_draw", args)?
            }
            None => self.resolver.call("random", [])?,
        };
        let share = Typed::new(datafusion::logical_expr::lit(percent / 100.0), Type::Float8);
        let is_kept = self.resolver.compare(draw, Operator::Lt, share)?;
        Ok(Source {
            plan: filter(source.plan, Some(is_kept.expr))?,
            scope: source.scope,
        })
    }

    fn percent(&mut self, expr: &ast::Expr) -> Result<f64> {
        let (value, _) = self.with_operands(|binder| binder.expr(expr, &Scope::default()))?;
        match self.resolver.cast(value, &Type::Float8)?.constant() {
            Some(datafusion::common::ScalarValue::Float64(Some(percent)))
                if (0.0..=100.0).contains(percent) =>
            {
                Ok(*percent)
            }
            _ => Err(
                Error::invalid("a sample's percentage is not a constant from 0 to 100")
                    .with_help("write TABLESAMPLE BERNOULLI (1) for one row in a hundred"),
            ),
        }
    }
}
