//! The forms for times that have a syntax of their own: `INTERVAL` and `EXTRACT`.

use datafusion::sql::sqlparser::ast::{self, DateTimeField};

use crate::Result;
use crate::dialect::bind::Binder;
use crate::dialect::bind::scope::Scope;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// The fields that an interval's type can have in PostgreSQL.
const SQL_FIELDS: [DateTimeField; 6] = [
    DateTimeField::Year,
    DateTimeField::Month,
    DateTimeField::Day,
    DateTimeField::Hour,
    DateTimeField::Minute,
    DateTimeField::Second,
];

/// Seconds have no more decimals.
const MAX_PRECISION: u64 = 6;

/// The fields of a type such as `interval day to second(2)`.
struct Fields {
    first: String,
    last: String,
    /// How many decimals its seconds have.
    precision: Option<u64>,
}

impl Binder<'_> {
    /// `INTERVAL 'text'`, perhaps with fields after it; or DataFusion's `INTERVAL 2 DAY`.
    pub(super) fn interval(&mut self, interval: &ast::Interval, scope: &Scope) -> Result<Typed> {
        if let ast::Expr::UnaryOp {
            op: ast::UnaryOperator::Minus,
            expr,
        } = &*interval.value
        {
            let unsigned = ast::Interval {
                value: expr.clone(),
                ..interval.clone()
            };
            let length = self.interval(&unsigned, scope)?;
            return self.resolver.call("-", [length]);
        }
        let value = self.expr(&interval.value, scope)?;
        let Some(first) = &interval.leading_field else {
            return self.resolver.cast(value, &Type::Interval);
        };
        let last = interval.last_field.as_ref().unwrap_or(first);
        // The parser takes the 2 of `SECOND(2)` for the number of digits before the point.
        let precision = match first {
            DateTimeField::Second => interval
                .fractional_seconds_precision
                .or(interval.leading_precision),
            _ => interval.fractional_seconds_precision,
        };
        let fields = Fields {
            first: first.to_string(),
            last: last.to_string(),
            precision,
        };
        if value.ty == Type::Unknown && SQL_FIELDS.contains(last) {
            return self.fit_interval(value, &fields);
        }
        let text = self.resolver.cast(value, &Type::Text)?;
        self.read_interval(text, &fields)
    }

    /// `value::interval`, where the type has `fields` such as `DAY TO SECOND`.
    pub(super) fn cast_to_interval_fields(
        &mut self,
        value: Typed,
        fields: ast::IntervalFields,
        precision: Option<u64>,
    ) -> Result<Typed> {
        let written = fields.to_string();
        let (first, last) = written.split_once(" TO ").unwrap_or((&written, &written));
        let fields = Fields {
            first: first.to_owned(),
            last: last.to_owned(),
            precision,
        };
        self.fit_interval(value, &fields)
    }

    /// `value` as an interval with nothing smaller than the last of `fields`. Only a literal is
    /// read by them; other text is read as a plain interval.
    fn fit_interval(&mut self, value: Typed, fields: &Fields) -> Result<Typed> {
        let length = match value.ty {
            Type::Unknown => self.read_interval(value, fields)?,
            _ => self.resolver.cast(value, &Type::Interval)?,
        };
        if fields.last != "SECOND" {
            return self
                .resolver
                .call("date_trunc", [Typed::text(&fields.last), length]);
        }
        let digits = fields
            .precision
            .map_or(MAX_PRECISION, |digits| digits.min(MAX_PRECISION));
        self.resolver
            .call("fit_precision", [length, Typed::int4(digits as i32)])
    }

    fn read_interval(&mut self, text: Typed, fields: &Fields) -> Result<Typed> {
        let args = [text, Typed::text(&fields.first), Typed::text(&fields.last)];
        self.resolver.call("read_interval", args)
    }

    /// `EXTRACT(field FROM value)`.
    pub(super) fn extract(
        &mut self,
        field: &DateTimeField,
        value: &ast::Expr,
        scope: &Scope,
    ) -> Result<Typed> {
        let field = match field {
            DateTimeField::Custom(name) => name.value.clone(),
            known => known.to_string(),
        };
        let value = self.expr(value, scope)?;
        self.resolver
            .call("extract", [Typed::text(field.to_lowercase()), value])
    }
}
