//! Array constructors, subscripts, fields, and `ANY` and `ALL` over an array.

use datafusion::arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::sql::sqlparser::ast::{self, AccessExpr, Subscript};
use pramen_core::error::shown;

use super::Quantifier;
use crate::dialect::bind::scope::Scope;
use crate::dialect::bind::{Binder, refusal};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::normalize;
use crate::{Error, Result};

impl Binder<'_> {
    /// `ARRAY[...]` or `[...]`. `element` is the type of its elements, if a cast says so.
    pub(super) fn array(
        &mut self,
        array: &ast::Array,
        element: Option<&Type>,
        scope: &Scope,
    ) -> Result<Typed> {
        self.dimension(array, array.named, element, scope)
    }

    fn dimension(
        &mut self,
        array: &ast::Array,
        is_array: bool,
        element: Option<&Type>,
        scope: &Scope,
    ) -> Result<Typed> {
        let mut values = Vec::new();
        for written in &array.elem {
            let value = match written {
                ast::Expr::Array(inner) => {
                    self.dimension(inner, is_array || inner.named, element, scope)?
                }
                other => self.expr(other, scope)?,
            };
            values.push(match element {
                Some(element) if value.ty.normal().element().is_none() => {
                    self.resolver.cast(value, element)?
                }
                _ => value,
            });
        }
        if values.is_empty() {
            let ty = Type::array(element.cloned().unwrap_or(Type::Unknown));
            return self.resolver.cast(Typed::quoted("{}"), &ty);
        }
        if !is_array {
            return self.list_of(values);
        }
        let (values, _) = self.resolver.unify(values, "the elements of ARRAY")?;
        self.resolver.call("make_array_of", values)
    }

    /// DataFusion's list of `values`, which may be lists of any lengths.
    pub(super) fn list_of(&mut self, values: Vec<Typed>) -> Result<Typed> {
        let (values, _) = self.resolver.unify(values, "the elements of a list")?;
        self.resolver.call("make_list_of", values)
    }

    /// `root`, followed by fields and subscripts.
    pub(in crate::dialect::bind) fn access(
        &mut self,
        root: &ast::Expr,
        mut chain: &[AccessExpr],
        scope: &Scope,
    ) -> Result<Typed> {
        let mut value = match root {
            // In `t.a[1]`, the names before the first subscript are one dotted name.
            ast::Expr::Identifier(first) => {
                let mut path = vec![normalize(first)];
                while let [AccessExpr::Dot(ast::Expr::Identifier(next)), rest @ ..] = chain {
                    path.push(normalize(next));
                    chain = rest;
                }
                self.name(&path, scope)?
            }
            other => self.expr(other, scope)?,
        };
        while let Some((access, rest)) = chain.split_first() {
            chain = rest;
            value = match access {
                AccessExpr::Dot(ast::Expr::Identifier(name)) => {
                    self.field(value, &normalize(name))?
                }
                AccessExpr::Dot(_) => {
                    return Err(refusal("this after a dot", "write a field's name"));
                }
                AccessExpr::Subscript(subscript) => self.subscript(value, subscript, scope)?,
            };
        }
        Ok(value)
    }

    fn subscript(&mut self, value: Typed, subscript: &Subscript, scope: &Scope) -> Result<Typed> {
        let ty = value.ty.normal();
        match subscript {
            Subscript::Index { index } => {
                let index = self.expr(index, scope)?;
                match (&ty, index.constant_text()) {
                    (Type::Array(_), _) => {
                        let index = self.resolver.cast(index, &Type::Int8)?;
                        self.resolver.call("array_subscript", [value, index])
                    }
                    (Type::Json | Type::Jsonb, _) => {
                        self.resolver.call("json_subscript", [value, index])
                    }
                    (Type::Other(_), _) => self.foreign_scalar("get_field", vec![value, index]),
                    (_, Some(name)) => self.field(value, name),
                    _ => Err(Error::invalid(format!("{ty} takes no subscript"))
                        .with_help("for text, write substr(text, start, count)")),
                }
            }
            Subscript::Slice {
                stride: Some(_), ..
            } => Err(refusal(
                "a slice with a step",
                "write array_slice(list, from, to, step)",
            )),
            Subscript::Slice {
                lower_bound,
                upper_bound,
                ..
            } => {
                let mut args = vec![value];
                for (bound, default) in [(lower_bound, 1), (upper_bound, i64::from(i32::MAX))] {
                    args.push(match bound {
                        Some(bound) => {
                            let bound = self.expr(bound, scope)?;
                            self.resolver.cast(bound, &Type::Int8)?
                        }
                        None => Typed::int8(default),
                    });
                }
                self.resolver.call("array_slice_of", args)
            }
        }
    }

    /// The field `name` of a record, or the entry of a map.
    pub(in crate::dialect::bind) fn field(&mut self, record: Typed, name: &str) -> Result<Typed> {
        match record.ty.normal() {
            Type::Record(fields) => match fields.iter().find(|(own, _)| own == name) {
                Some((_, ty)) => Ok(Typed::new(get_field(record.expr, name), ty.clone())),
                None => Err(Error::invalid(format!("there is no field {}", shown(name)))
                    .about(name, fields.iter().map(|(own, _)| own))),
            },
            Type::Other(field) if matches!(field.data_type(), DataType::Map(..)) => {
                self.foreign_scalar("get_field", vec![record, Typed::quoted(name)])
            }
            ty if ty.is_string() || ty.is_json() => Err(Error::invalid("text has no fields")
                .with_help("JSON is read with -> and ->>, as in j ->> 'name'")),
            ty => {
                Err(Error::invalid(format!("{ty} has no fields")).with_help("leave the name out"))
            }
        }
    }

    /// `left symbol ANY (array)`, or `ALL`.
    pub(super) fn quantified_array(
        &mut self,
        _left: &ast::Expr,
        _symbol: &str,
        _array: &ast::Expr,
        _quantifier: Quantifier,
        _scope: &Scope,
    ) -> Result<Typed> {
        Err(refusal(
            "ANY or ALL over an array",
            "write IN (SELECT unnest(array))",
        ))
    }
}
