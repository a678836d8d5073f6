//! The forms for text that have a syntax of their own, such as `LIKE` and `SUBSTRING`.

use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TrimWhereField};
use pramen_core::error::shown;

use super::call::Arguments;
use super::condition::negated_if;
use crate::dialect::bind::scope::Scope;
use crate::dialect::bind::{Binder, refusal};
use crate::dialect::typed::Typed;
use crate::sql::parts;
use crate::{Error, Result};

/// The function that `TRIM` stands for.
pub(in crate::dialect::bind) fn trim_function(side: Option<TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}

impl Binder<'_> {
    pub(super) fn text_form(&mut self, form: &ast::Expr, scope: &Scope) -> Result<Typed> {
        use ast::Expr as Sql;
        match form {
            Sql::Like {
                negated,
                any,
                expr,
                pattern,
                escape_char,
            }
            | Sql::ILike {
                negated,
                any,
                expr,
                pattern,
                escape_char,
            } => {
                let not = if *negated { "!" } else { "" };
                let any_case = if matches!(form, Sql::ILike { .. }) {
                    "*"
                } else {
                    ""
                };
                let symbol = format!("{not}~~{any_case}");
                if *any {
                    return self.quantified_array(
                        expr,
                        &symbol,
                        pattern,
                        super::Quantifier::Any,
                        scope,
                    );
                }
                let text = self.expr(expr, scope)?;
                let mut pattern = self.expr(pattern, scope)?;
                if let Some(escape) = escape_char {
                    let escape = self.literal(&escape.value)?;
                    pattern = self.resolver.call("like_escape", [pattern, escape])?;
                }
                self.resolver.call(&symbol, [text, pattern])
            }
            Sql::SimilarTo {
                negated,
                expr,
                pattern,
                escape_char,
            } => {
                let text = self.expr(expr, scope)?;
                let mut args = vec![self.expr(pattern, scope)?];
                if let Some(escape) = escape_char {
                    args.push(self.literal(&escape.value)?);
                }
                let regex = self.resolver.call("similar_to_escape", args)?;
                self.resolver
                    .call(if *negated { "!~" } else { "~" }, [text, regex])
            }
            Sql::Substring {
                expr,
                substring_from,
                substring_for,
                shorthand,
                ..
            } => {
                let mut args = vec![self.expr(expr, scope)?];
                args.push(match substring_from {
                    Some(start) => self.expr(start, scope)?,
                    None => Typed::int4(1),
                });
                args.extend(self.exprs(substring_for.as_deref(), scope)?);
                self.resolver
                    .call(if *shorthand { "substr" } else { "substring" }, args)
            }
            Sql::Position { expr, r#in } => self.call_with("position", [&**r#in, &**expr], scope),
            Sql::Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters,
            } => {
                let mut args = vec![&**expr];
                args.extend(trim_what.as_deref());
                args.extend(trim_characters.iter().flatten());
                self.call_with(trim_function(*trim_where), args, scope)
            }
            Sql::Overlay {
                expr,
                overlay_what,
                overlay_from,
                overlay_for,
            } => {
                let mut args = vec![&**expr, &**overlay_what, &**overlay_from];
                args.extend(overlay_for.as_deref());
                self.call_with("overlay", args, scope)
            }
            Sql::IsNormalized {
                expr,
                form,
                negated,
            } => {
                let form = form.map_or("NFC".to_owned(), |form| form.to_string());
                let args = [self.expr(expr, scope)?, Typed::quoted(form)];
                Ok(negated_if(
                    *negated,
                    self.resolver.call("is_normalized", args)?.expr,
                ))
            }
            Sql::Collate { expr, collation } => {
                let value = self.expr(expr, scope)?;
                self.collate(collation)?;
                Ok(value)
            }
            _ => Err(Error::internal(
                "an expression was taken for a form for text",
            )),
        }
    }

    /// Text always sorts by its bytes, so only the collations that do so are taken.
    fn collate(&self, collation: &ast::ObjectName) -> Result<()> {
        match parts(collation).last().map_or("", String::as_str) {
            "default" | "C.utf8" => {}
            "C" | "POSIX" | "ucs_basic" => self.resolver.note_ascii_collation(),
            name => {
                let construct = format!("the collation {}", shown(name));
                return Err(refusal(
                    construct,
                    "leave COLLATE out: text sorts by its bytes",
                ));
            }
        }
        Ok(())
    }

    /// The arguments of `normalize`, whose second may be a bare word such as `NFC`.
    pub(super) fn normalize_arguments(
        &mut self,
        written: &[FunctionArg],
        scope: &Scope,
    ) -> Result<Arguments> {
        let [
            _,
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(form))),
        ] = written
        else {
            return self.arguments(written, scope);
        };
        let mut arguments = self.arguments(&written[..1], scope)?;
        arguments.values.push(Typed::quoted(&form.value));
        Ok(arguments)
    }
}
