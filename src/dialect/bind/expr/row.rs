//! Row values, as in `(a, b) < (1, 2)`, and DataFusion's literals for structs and maps.

use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast;

use crate::dialect::bind::scope::Scope;
use crate::dialect::bind::{Binder, refusal};
use crate::dialect::limits::check_repeated;
use crate::dialect::registry::{MAKE_ROW, MAKE_STRUCT};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::{normalize, parts};
use crate::{Error, Result};

/// The fields of `expr`, if it is written `(a, b)` or `ROW(a, b)`.
pub(super) fn row_fields(expr: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match expr {
        ast::Expr::Nested(inner) => row_fields(inner),
        ast::Expr::Tuple(fields) => Some(fields.iter().collect()),
        ast::Expr::Function(call)
            if parts(&call.name) == ["row"]
                && let ast::FunctionArguments::List(list) = &call.args =>
        {
            let field = |arg| match arg {
                &ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(ref field)) => Some(field),
                _ => None,
            };
            list.args.iter().map(field).collect()
        }
        _ => None,
    }
}

/// Fails for `ROW(t.*)`, which must not be compared as one value: its NULLs would be equal.
pub(super) fn refuse_row_of_table(expr: &ast::Expr) -> Result<()> {
    match expr {
        ast::Expr::Nested(inner) => refuse_row_of_table(inner),
        ast::Expr::Function(call) if parts(&call.name) == ["row"] && row_fields(expr).is_none() => {
            let instead = "list the columns, or write IS [NOT] DISTINCT FROM";
            Err(refusal("comparing ROW(t.*)", instead))
        }
        _ => Ok(()),
    }
}

/// The names of the fields of `ty`, if it is a record.
fn field_names(ty: &Type) -> Option<Vec<String>> {
    match ty.normal() {
        Type::Record(fields) => Some(fields.into_iter().map(|(name, _)| name).collect()),
        _ => None,
    }
}

impl Binder<'_> {
    /// `(a, b)` as a value.
    pub(super) fn row(&mut self, fields: &[ast::Expr], scope: &Scope) -> Result<Typed> {
        let values = self.exprs(fields, scope)?;
        self.anonymous_record(values)
    }

    /// A record whose fields are `f1`, `f2` and so on.
    pub(super) fn anonymous_record(&mut self, values: Vec<Typed>) -> Result<Typed> {
        let names = (1..).map(|number| format!("f{number}"));
        self.record(names.zip(values).collect())
    }

    /// A row value.
    pub(super) fn record(&mut self, fields: Vec<(String, Typed)>) -> Result<Typed> {
        let row = self.make_record(MAKE_ROW, fields)?;
        self.note_row(&row.ty);
        Ok(row)
    }

    /// Notes that records of type `ty` are PostgreSQL's rows, and not DataFusion's structs.
    pub(super) fn note_row(&mut self, ty: &Type) {
        self.row_shapes.extend(field_names(ty));
    }

    fn make_record(&self, function: &str, fields: Vec<(String, Typed)>) -> Result<Typed> {
        let mut types = Vec::new();
        let mut args = Vec::new();
        for (name, value) in fields {
            let value = self.resolver.known(value)?;
            types.push((name, value.ty.clone()));
            args.push(value);
        }
        args.insert(0, Typed::null(Type::Record(types))?);
        self.resolver.call(function, args)
    }

    /// `STRUCT(1 AS a)`, `{a: 1}` or `MAP {'a': 1}`.
    pub(super) fn struct_or_map(&mut self, expr: &ast::Expr, scope: &Scope) -> Result<Typed> {
        let mut fields = Vec::new();
        match expr {
            ast::Expr::Struct {
                values,
                fields: types,
            } if types.is_empty() => {
                for (index, value) in values.iter().enumerate() {
                    fields.push(match value {
                        ast::Expr::Named { expr, name } => {
                            (name.value.clone(), self.expr(expr, scope)?)
                        }
                        other => (format!("c{index}"), self.expr(other, scope)?),
                    });
                }
            }
            ast::Expr::Dictionary(entries) => {
                for entry in entries {
                    let name = match entry.key.quote_style {
                        Some(_) => normalize(&entry.key),
                        None => entry.key.value.clone(),
                    };
                    fields.push((name, self.expr(&entry.value, scope)?));
                }
            }
            ast::Expr::Map(map) => {
                let keys = self.exprs(map.entries.iter().map(|entry| &*entry.key), scope)?;
                let values = self.exprs(map.entries.iter().map(|entry| &*entry.value), scope)?;
                return self.map_of(keys, values);
            }
            _ => return Err(refusal("STRUCT with types", "write {name: value::type}")),
        }
        self.make_record(MAKE_STRUCT, fields)
    }

    /// DataFusion's map from `keys` to `values`.
    pub(super) fn map_of(&mut self, keys: Vec<Typed>, values: Vec<Typed>) -> Result<Typed> {
        let lists = vec![self.list_of(keys)?, self.list_of(values)?];
        self.foreign_scalar("map", lists)
    }

    /// `IS NULL`, or else `IS NOT NULL`. For a row, each asks about all its fields. A struct, such
    /// as a file has, is one value: it is not NULL just because its members are.
    pub(super) fn null_test(
        &mut self,
        value: &ast::Expr,
        is_null: bool,
        scope: &Scope,
    ) -> Result<Typed> {
        let value = self.expr(value, scope)?;
        if field_names(&value.ty).is_some_and(|names| self.row_shapes.contains(&names)) {
            let name = if is_null {
                "has_only_nulls"
            } else {
                "has_no_nulls"
            };
            return self.resolver.call(name, [value]);
        }
        Ok(Typed::condition(if is_null {
            value.expr.is_null()
        } else {
            value.expr.is_not_null()
        }))
    }

    /// Compares two rows field by field. Unlike that of two records, the result may be NULL.
    pub(super) fn compare_rows(
        &mut self,
        left: Vec<Typed>,
        operator: Operator,
        right: Vec<Typed>,
    ) -> Result<Typed> {
        if left.len() != right.len() || left.is_empty() {
            return Err(
                Error::invalid("the compared rows differ in their count of fields")
                    .with_help("give both the same fields"),
            );
        }
        let mut pairs = left.into_iter().zip(right).rev();
        let mut result = Expr::default();
        if let Some((left, right)) = pairs.next() {
            result = self.resolver.compare(left, operator, right)?.expr;
        }
        let is_ordering = matches!(
            operator,
            Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq
        );
        for (left, right) in pairs {
            if is_ordering {
                check_repeated(&left.expr)?;
                check_repeated(&right.expr)?;
            }
            let by = |operator| {
                let comparison = self.resolver.compare(left.clone(), operator, right.clone());
                comparison.map(|comparison| comparison.expr)
            };
            result = match operator {
                Operator::Eq | Operator::IsNotDistinctFrom => by(operator)?.and(result),
                Operator::Lt | Operator::LtEq => {
                    by(Operator::Lt)?.or(by(Operator::Eq)?.and(result))
                }
                Operator::Gt | Operator::GtEq => {
                    by(Operator::Gt)?.or(by(Operator::Eq)?.and(result))
                }
                _ => by(operator)?.or(result),
            };
        }
        Ok(Typed::condition(result))
    }
}
