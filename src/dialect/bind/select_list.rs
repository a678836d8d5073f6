//! A select list: its wildcards, and the names of its columns.

use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, Expr, SelectItem, SelectItemQualifiedWildcardKind, Spanned,
};
use pramen_core::error::shown;

use super::scope::{Column, Scope, visible};
use super::{Binder, point_at, refusal};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::{normalize, parts};
use crate::{Error, Result};

/// PostgreSQL's name for a column whose expression suggests none.
const NO_NAME: &str = "?column?";

impl Binder<'_> {
    pub(super) fn select_list(
        &mut self,
        items: &[SelectItem],
        scope: &Scope,
    ) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for item in items {
            let own = self.select_item(item, scope);
            columns.extend(own.map_err(|error| point_at(error, item.span()))?);
        }
        Ok(columns)
    }

    fn select_item(&mut self, item: &SelectItem, scope: &Scope) -> Result<Vec<Column>> {
        let (columns, options) = match item {
            SelectItem::UnnamedExpr(expr) => return self.unnamed_item(expr, scope),
            SelectItem::ExprWithAlias { expr, alias } => {
                return Ok(vec![Column::new(normalize(alias), self.expr(expr, scope)?)]);
            }
            SelectItem::ExprWithAliases { .. } => {
                return Err(refusal("AS with several names", "give each column its own"));
            }
            SelectItem::Wildcard(_) if scope.tables.is_empty() => {
                return Err(Error::invalid("* needs a FROM").with_help("name a table"));
            }
            SelectItem::Wildcard(options) => (visible(&scope.columns).cloned().collect(), options),
            SelectItem::QualifiedWildcard(kind, options) => {
                let columns = match kind {
                    SelectItemQualifiedWildcardKind::ObjectName(name) => {
                        self.columns_of(&parts(name), scope)?
                    }
                    SelectItemQualifiedWildcardKind::Expr(expr) => {
                        let record = self.expr(expr, scope)?;
                        self.fields_of(record)?
                    }
                };
                (columns, options)
            }
        };
        self.with_wildcard_options(columns, options, scope)
    }

    fn unnamed_item(&mut self, expr: &Expr, scope: &Scope) -> Result<Vec<Column>> {
        if let Some(record) = self.spread_record(expr, scope)? {
            return self.fields_of(record);
        }
        let column = Column::new(default_name(expr).text, self.expr(expr, scope)?);
        let is_reference = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        Ok(vec![Column {
            has_default_name: !is_reference,
            ..column
        }])
    }

    /// The record that `expr` spreads into columns, if it is `(record).*` or `unnest(record)`.
    fn spread_record(&mut self, expr: &Expr, scope: &Scope) -> Result<Option<Typed>> {
        match expr {
            Expr::CompoundFieldAccess { root, access_chain }
                if let Some((AccessExpr::Dot(Expr::Wildcard(_)), path)) =
                    access_chain.split_last() =>
            {
                self.access(root, path, scope).map(Some)
            }
            Expr::Function(call)
                if parts(&call.name) == ["unnest"]
                    && let ast::FunctionArguments::List(list) = &call.args
                    && let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(argument))] =
                        &list.args[..] =>
            {
                let value = self.expr(argument, scope)?;
                Ok(matches!(value.ty.normal(), Type::Record(_)).then_some(value))
            }
            _ => Ok(None),
        }
    }

    /// A column for each field of `record`.
    pub(super) fn fields_of(&mut self, record: Typed) -> Result<Vec<Column>> {
        let Type::Record(fields) = record.ty.normal() else {
            let message = format!("{} has no fields for * to stand for", record.ty);
            return Err(Error::invalid(message).with_help("leave .* out"));
        };
        let mut columns = Vec::new();
        for (position, (name, _)) in fields.into_iter().enumerate() {
            let value = self.field_at(record.clone(), position)?;
            columns.push(Column::new(name, value));
        }
        Ok(columns)
    }

    fn with_wildcard_options(
        &mut self,
        mut columns: Vec<Column>,
        options: &ast::WildcardAdditionalOptions,
        scope: &Scope,
    ) -> Result<Vec<Column>> {
        if options.opt_ilike.is_some()
            || options.opt_rename.is_some()
            || options.opt_alias.is_some()
        {
            return Err(refusal("ILIKE, RENAME or AS after *", "list the columns"));
        }
        let mut excluded: Vec<Vec<String>> = match &options.opt_exclude {
            Some(ast::ExcludeSelectItem::Single(name)) => vec![parts(name)],
            Some(ast::ExcludeSelectItem::Multiple(names)) => names.iter().map(parts).collect(),
            None => Vec::new(),
        };
        if let Some(except) = &options.opt_except {
            let names = std::iter::once(&except.first_element).chain(&except.additional_elements);
            excluded.extend(names.map(|name| vec![normalize(name)]));
        }
        for path in excluded {
            if let [name] = &path[..] {
                require(&columns, name)?;
                columns.retain(|column| column.name != *name);
            } else {
                let value = self.name(&path, scope)?;
                columns.retain(|column| column.value != value);
            }
        }
        for replacement in options
            .opt_replace
            .iter()
            .flat_map(|replace| &replace.items)
        {
            let name = normalize(&replacement.column_name);
            require(&columns, &name)?;
            let value = self.expr(&replacement.expr, scope)?;
            for column in columns.iter_mut().filter(|column| column.name == name) {
                column.value = value.clone();
            }
        }
        Ok(columns)
    }
}

/// Fails unless one of `columns` is called `name`.
fn require(columns: &[Column], name: &str) -> Result<()> {
    if columns.iter().any(|column| column.name == name) {
        return Ok(());
    }
    Err(super::expr::no_such_column(name, columns.iter())
        .with_help(format!("* has no column {}", shown(name))))
}

/// The name that PostgreSQL gives to a column without an alias.
struct DefaultName {
    text: String,
    /// It comes from a column or a function, and so goes before the type's name in a cast.
    is_strong: bool,
}

fn default_name(expr: &Expr) -> DefaultName {
    let strong = |text: &str| DefaultName {
        text: text.to_owned(),
        is_strong: true,
    };
    let weak = |text: &str| DefaultName {
        text: text.to_owned(),
        is_strong: false,
    };
    let or_weak = |inner: DefaultName, text: &str| if inner.is_strong { inner } else { weak(text) };
    match expr {
        Expr::Identifier(name) => strong(&normalize(name)),
        Expr::CompoundIdentifier(path) if let Some(name) = path.last() => strong(&normalize(name)),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let last_field = access_chain.iter().rev().find_map(|access| match access {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            default_name(last_field.unwrap_or(root))
        }
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => default_name(inner),
        Expr::Function(call) if let Some(name) = pramen_udfs::syntax::heading(call) => {
            strong(&name)
        }
        Expr::Function(call) if let Some(name) = parts(&call.name).last() => strong(name),
        Expr::Cast {
            expr, data_type, ..
        } => or_weak(default_name(expr), &super::expr::catalog_name(data_type)),
        Expr::TypedString(literal) => weak(&super::expr::catalog_name(&literal.data_type)),
        Expr::Case { else_result, .. } => match else_result {
            Some(otherwise) => or_weak(default_name(otherwise), "case"),
            None => weak("case"),
        },
        Expr::Subquery(query) if let ast::SetExpr::Select(select) = &*query.body => {
            match select.projection.first() {
                Some(SelectItem::UnnamedExpr(first)) => strong(&default_name(first).text),
                Some(SelectItem::ExprWithAlias { alias, .. }) => strong(&normalize(alias)),
                _ => weak(NO_NAME),
            }
        }
        Expr::Trim { trim_where, .. } => strong(super::expr::trim_function(*trim_where)),
        Expr::Substring {
            shorthand: true, ..
        } => strong("substr"),
        Expr::Substring { .. } => strong("substring"),
        Expr::Interval(_) => weak("interval"),
        Expr::Exists { negated: false, .. } => strong("exists"),
        Expr::Array(_) => strong("array"),
        Expr::Tuple(_) => strong("row"),
        Expr::Extract { .. } => strong("extract"),
        Expr::AtTimeZone { .. } => strong("timezone"),
        Expr::Position { .. } => strong("position"),
        Expr::Overlay { .. } => strong("overlay"),
        Expr::Ceil { .. } => strong("ceil"),
        Expr::Floor { .. } => strong("floor"),
        _ => weak(NO_NAME),
    }
}
