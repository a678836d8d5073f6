//! Array constructors, subscripts and fields.

use datafusion::arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, AccessExpr, Subscript};
use pramen_core::error::shown;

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
                Some(element) => self.cast_to(value, Type::array(element.clone()))?,
                None => value,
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
            let ty = value.ty.normal();
            match access {
                AccessExpr::Dot(ast::Expr::Identifier(name)) => {
                    value = self.field(value, &normalize(name))?;
                    chain = rest;
                }
                AccessExpr::Dot(_) => {
                    return Err(refusal("this after a dot", "write a field's name"));
                }
                AccessExpr::Subscript(_) if ty.element().is_some() => {
                    let subscripts = array_subscripts(&ty, chain);
                    value = self.subscript_array(value, &subscripts, scope)?;
                    chain = &chain[subscripts.len()..];
                }
                AccessExpr::Subscript(subscript) => {
                    value = self.subscript_other(value, subscript, scope)?;
                    chain = rest;
                }
            }
        }
        Ok(value)
    }

    /// An element of `array`, or a slice if any of the `subscripts` is one.
    fn subscript_array(
        &mut self,
        array: Typed,
        subscripts: &[&Subscript],
        scope: &Scope,
    ) -> Result<Typed> {
        let is_slice = subscripts
            .iter()
            .any(|own| matches!(own, Subscript::Slice { .. }));
        let mut args = vec![array];
        for subscript in subscripts {
            match subscript {
                Subscript::Index { index } => {
                    // Among slices, `[n]` stands for `[1:n]`.
                    if is_slice {
                        args.push(Typed::int8(1));
                    }
                    args.push(self.index(index, scope)?);
                }
                Subscript::Slice {
                    lower_bound,
                    upper_bound,
                    stride: None,
                } => {
                    for (bound, default) in [(lower_bound, 1), (upper_bound, i64::MAX)] {
                        args.push(match bound {
                            Some(bound) => self.index(bound, scope)?,
                            None => Typed::int8(default),
                        });
                    }
                }
                Subscript::Slice { .. } => {
                    return Err(refusal(
                        "a slice with a step",
                        "write array_slice(list, from, to, step)",
                    ));
                }
            }
        }
        let name = if is_slice {
            "array_slice_of"
        } else {
            "array_subscript"
        };
        self.resolver.call(name, args)
    }

    fn index(&mut self, index: &ast::Expr, scope: &Scope) -> Result<Typed> {
        let index = self.expr(index, scope)?;
        self.resolver.cast(index, &Type::Int8)
    }

    /// A subscript of JSON, a map or a record.
    fn subscript_other(
        &mut self,
        value: Typed,
        subscript: &Subscript,
        scope: &Scope,
    ) -> Result<Typed> {
        let ty = value.ty.normal();
        let Subscript::Index { index } = subscript else {
            return Err(Error::invalid(format!("{ty} cannot be sliced"))
                .with_help("for text, write substr(text, start, count)"));
        };
        let index = self.expr(index, scope)?;
        match (&ty, index.constant_text()) {
            (Type::Json | Type::Jsonb, _) => self.resolver.call("json_subscript", [value, index]),
            (Type::Other(_), _) => self.map_entry(value, index),
            (_, Some(name)) => self.field(value, name),
            _ => Err(Error::invalid(format!("{ty} takes no subscript"))
                .with_help("for text, write substr(text, start, count)")),
        }
    }

    /// The field `name` of a record, or the entry of a map.
    pub(in crate::dialect::bind) fn field(&mut self, record: Typed, name: &str) -> Result<Typed> {
        match record.ty.normal() {
            Type::Record(fields) => match fields.iter().position(|(own, _)| own == name) {
                Some(position) => self.field_at(record, position),
                None => Err(Error::invalid(format!("there is no field {}", shown(name)))
                    .about(name, fields.iter().map(|(own, _)| own))),
            },
            Type::Other(field) if matches!(field.data_type(), DataType::Map(..)) => {
                self.map_entry(record, Typed::quoted(name))
            }
            ty if ty.is_string() || ty.is_json() => Err(Error::invalid("text has no fields")
                .with_help("JSON is read with -> and ->>, as in j ->> 'name'")),
            ty => {
                Err(Error::invalid(format!("{ty} has no fields")).with_help("leave the name out"))
            }
        }
    }

    /// The value that `map` has for `key`. DataFusion needs the key held just as the map's are.
    fn map_entry(&mut self, map: Typed, key: Typed) -> Result<Typed> {
        if let DataType::Map(entries, _) = map.ty.data_type()
            && let DataType::Struct(fields) = entries.data_type()
            && let [keys, values] = &fields[..]
            && key.constant().is_some()
        {
            let key = self.resolver.cast(key, &Type::of(keys))?;
            let value = datafusion::functions::core::get_field().call(vec![map.expr, key.expr]);
            return Ok(Typed::new(value, Type::of(values)));
        }
        self.foreign_scalar("get_field", vec![map, key])
    }

    /// The field at `position` of a record, whose fields may share a name.
    pub(in crate::dialect::bind) fn field_at(
        &self,
        record: Typed,
        position: usize,
    ) -> Result<Typed> {
        // DataFusion's own function lets a scan read just that field.
        if is_path(&record.expr)
            && let Type::Record(fields) = record.ty.normal()
            && let Some((name, ty)) = fields.get(position)
            && !fields[..position].iter().any(|(own, _)| own == name)
        {
            return Ok(Typed::new(
                get_field(record.expr, name.as_str()),
                ty.clone(),
            ));
        }
        self.resolver
            .call("record_field", [record, Typed::int8(position as i64)])
    }

    /// `operand` of `||`, as it is joined with `other`. Beside an array, a quoted literal that is
    /// not written as one is an element. PostgreSQL refuses it.
    pub(super) fn joined_operand(&self, operand: Typed, other: &Type) -> Result<Typed> {
        let other = other.normal();
        let is_quoted = operand.ty == Type::Unknown && !operand.is_null();
        if is_quoted && operand.dimensions().is_none() && other.element() == Some(&Type::Text) {
            return self.resolver.known(operand);
        }
        Ok(operand)
    }
}

/// The subscripts at the start of `chain` that apply to an array of type `ty` together. That is all
/// of them, unless its elements are lists, maps or records, which take the later ones.
fn array_subscripts<'a>(ty: &Type, chain: &'a [AccessExpr]) -> Vec<&'a Subscript> {
    let subscripts = chain.iter().map_while(|access| match access {
        AccessExpr::Subscript(subscript) => Some(subscript),
        AccessExpr::Dot(_) => None,
    });
    let is_name = |subscript: &Subscript| {
        matches!(subscript, Subscript::Index { index: ast::Expr::Value(literal) }
            if matches!(literal.value, ast::Value::SingleQuotedString(_)))
    };
    let mut own = Vec::new();
    for subscript in subscripts {
        let is_for_element = match ty.innermost() {
            Type::Other(_) => true,
            Type::Record(_) => is_name(subscript),
            _ => false,
        };
        if is_for_element && own.len() >= ty.dimensions() {
            break;
        }
        own.push(subscript);
    }
    own
}

/// Whether `expr` is a column, or a field of one.
fn is_path(expr: &Expr) -> bool {
    match expr {
        Expr::Column(_) => true,
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            call.args.first().is_some_and(is_path)
        }
        _ => false,
    }
}
