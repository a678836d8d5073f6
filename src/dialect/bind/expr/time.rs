//! The forms for times that have a syntax of their own: `INTERVAL` and `EXTRACT`.

use datafusion::sql::sqlparser::ast::{self, DateTimeField};

use crate::Result;
use crate::dialect::bind::scope::Scope;
use crate::dialect::bind::{Binder, refusal};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

impl Binder<'_> {
    /// `INTERVAL 'text'`, perhaps with fields after it.
    pub(super) fn interval(&mut self, interval: &ast::Interval, scope: &Scope) -> Result<Typed> {
        if interval.leading_field.is_some() {
            return Err(refusal("INTERVAL with fields", "write INTERVAL '1 day'"));
        }
        let text = self.expr(&interval.value, scope)?;
        self.resolver.cast(text, &Type::Interval)
    }

    /// `value::interval`, where the type has `fields` such as `DAY TO SECOND`.
    pub(super) fn cast_to_interval_fields(
        &mut self,
        _value: Typed,
        _fields: ast::IntervalFields,
        _precision: Option<u64>,
    ) -> Result<Typed> {
        Err(refusal("INTERVAL with fields", "write date_trunc"))
    }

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
