//! Calls of the functions that are not the dialect's own: DataFusion's, a host's, and `ai.*`.
//!
//! PostgreSQL has none of them, so they keep DataFusion's rules for their arguments.

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, TypeSignature, lit};
use datafusion::sql::sqlparser::ast;
use pramen_core::error::shown;

use super::call::Arguments;
use crate::dialect::bind::Binder;
use crate::dialect::bind::output::column_named;
use crate::dialect::registry::AggregateCall;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

impl Binder<'_> {
    /// Fails unless some function is called `name`.
    pub(super) fn require_function(&self, name: &str) -> Result<()> {
        let state = &self.environment.state;
        let own = self
            .resolver
            .registry
            .all_public()
            .map(|function| function.name);
        let mut known: Vec<&str> = own.collect();
        known.extend(state.scalar_functions().keys().map(String::as_str));
        known.extend(state.aggregate_functions().keys().map(String::as_str));
        known.extend(state.window_functions().keys().map(String::as_str));
        if known.contains(&name) {
            return Ok(());
        }
        // Of names that are equally near, always suggest the same one.
        known.sort_unstable();
        Err(
            Error::invalid(format!("there is no function {}", shown(name)))
                .with_help("SHOW FUNCTIONS lists them")
                .about(name, known),
        )
    }

    /// The values of `arguments`, with the named ones where the function `name` has them.
    pub(super) fn in_declared_order(&self, name: &str, arguments: Arguments) -> Result<Vec<Typed>> {
        let Arguments {
            mut values,
            mut names,
        } = arguments;
        let mut named = values.split_off(values.len() - names.len());
        let function = self.environment.state.scalar_functions().get(name);
        let declared = function.and_then(|function| function.signature().parameter_names.as_ref());
        while let Some(next) = declared.and_then(|declared| declared.get(values.len()))
            && let Some(index) = names.iter().position(|own| own.eq_ignore_ascii_case(next))
        {
            names.remove(index);
            values.push(named.remove(index));
        }
        let Some(unknown) = names.first() else {
            return Ok(values);
        };
        self.require_function(name)?;
        Err(
            Error::invalid(format!("{name} takes no argument {} there", shown(unknown)))
                .with_help("give the arguments in order, without names"),
        )
    }

    pub(super) fn foreign_scalar(&mut self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let Some(function) = self.environment.state.scalar_functions().get(name) else {
            self.require_function(name)?;
            return Err(
                Error::invalid(format!("{name} needs OVER")).with_help("write OVER (...) after it")
            );
        };
        let takes_any_type = matches!(
            function.signature().type_signature,
            TypeSignature::VariadicAny | TypeSignature::Any(_)
        );
        let call = |args| function.call(args);
        let (args, ty) = self.foreign_call(name, args, takes_any_type, &call)?;
        Ok(Typed::new(call(args), ty))
    }

    pub(super) fn foreign_aggregate(
        &mut self,
        name: &str,
        clauses: &AggregateCall,
        mut args: Vec<Typed>,
        written: &ast::Function,
    ) -> Result<Typed> {
        let state = &self.environment.state;
        if let Some(window) = &clauses.window
            && let Some(function) = state.window_functions().get(name)
        {
            let (args, ty) = self.foreign_call(name, args, false, &|args| function.call(args))?;
            return Ok(Typed::new(
                clauses.apply_over(window, function.clone().into(), args),
                ty,
            ));
        }
        let Some(function) = state.aggregate_functions().get(name) else {
            return Err(Error::internal(format!("{name} is not an aggregate")));
        };
        if name == "grouping" {
            let args = args.into_iter().map(|arg| arg.expr).collect();
            return Ok(Typed::new(
                clauses.apply(function.clone(), args),
                Type::Int4,
            ));
        }
        let mut clauses = clauses.clone();
        if !written.within_group.is_empty() {
            // DataFusion's ordered-set aggregates take the sorted value first.
            for item in &mut clauses.order_by {
                item.value = self.foreign_argument(item.value.clone(), true)?;
                item.sort.expr = item.value.expr.clone();
            }
            args.splice(0..0, clauses.order_by.iter().map(|item| item.value.clone()));
        }
        // Their fractions must be literal floats.
        for arg in args
            .iter_mut()
            .skip(1)
            .filter(|arg| arg.constant().is_some())
        {
            *arg = self.foreign_argument(arg.clone(), true)?;
        }
        let (args, ty) = self.foreign_call(name, args, false, &|args| function.call(args))?;
        Ok(Typed::new(clauses.apply(function.clone(), args), ty))
    }

    /// The arguments as the function takes them, and the type of what `call` makes of them.
    fn foreign_call(
        &self,
        name: &str,
        args: Vec<Typed>,
        takes_any_type: bool,
        call: &dyn Fn(Vec<Expr>) -> Expr,
    ) -> Result<(Vec<Expr>, Type)> {
        let attempt = |as_floats: bool| {
            let mut adapted = Vec::new();
            for arg in &args {
                adapted.push(match arg.ty {
                    // A file's digits may be in any form, such as `1e3`. A sum is in the usual one.
                    Type::Numeric if takes_any_type => {
                        self.tagged(self.resolver.call("+", [arg.clone(), Typed::int4(0)])?)?
                    }
                    _ => self.foreign_argument(arg.clone(), as_floats)?,
                });
            }
            let ty = result_type(&adapted, call)?;
            let exprs: Vec<Expr> = adapted.into_iter().map(|arg| arg.expr).collect();
            Ok::<_, Error>(ty.map(|ty| (exprs, ty)))
        };
        let fitting = match attempt(false)? {
            None => attempt(true)?,
            first => first,
        };
        let Some((exprs, ty)) = fitting else {
            let types: Vec<String> = args.iter().map(|arg| arg.ty.to_string()).collect();
            let message = format!("there is no function {name}({})", types.join(", "));
            return Err(Error::invalid(message)
                .with_help("SHOW FUNCTIONS says how it is called; a value may need a cast"));
        };
        if takes_any_type || ty.normal().is_string() {
            for arg in &args {
                self.resolver.note_printed(&arg.ty);
            }
        }
        Ok((exprs, ty))
    }

    /// `value` in a form that DataFusion's functions know. They know no `numeric` whose scale
    /// varies, so that is a float; with `as_floats`, so is a decimal.
    pub(in crate::dialect::bind) fn foreign_argument(
        &self,
        value: Typed,
        as_floats: bool,
    ) -> Result<Typed> {
        let becomes_float = |ty: &Type| *ty == Type::Numeric || (as_floats && ty.is_numeric());
        match &value.ty {
            Type::Unknown | Type::Text if let Some(text) = value.constant_text() => {
                let text = ScalarValue::from(text);
                let field = datafusion::arrow::datatypes::Field::new("", text.data_type(), true);
                Ok(Typed::new(lit(text), Type::of(&field)))
            }
            ty if becomes_float(ty) => self.resolver.cast(value, &Type::Float8),
            Type::Array(element) if becomes_float(element) => {
                self.resolver.cast(value, &Type::array(Type::Float8))
            }
            Type::Json | Type::Jsonb | Type::Uuid
                if !matches!(value.expr, Expr::ScalarFunction(_)) =>
            {
                self.tagged(value)
            }
            _ => Ok(value),
        }
    }
}

/// The type of what `call` makes of `args`, if the function takes them.
fn result_type(args: &[Typed], call: &dyn Fn(Vec<Expr>) -> Expr) -> Result<Option<Type>> {
    // DataFusion needs a schema for this, so each argument that is not a constant is a column.
    let mut fields = Vec::new();
    let mut stand_ins = Vec::new();
    for (index, arg) in args.iter().enumerate() {
        let name = index.to_string();
        fields.push(arg.ty.field(&name));
        stand_ins.push(match arg.constant() {
            Some(_) => arg.expr.clone(),
            None => column_named(&name),
        });
    }
    let schema = DFSchema::from_unqualified_fields(fields.into(), Default::default())?;
    match call(stand_ins).to_field(&schema) {
        Ok((_, field)) => Ok(Some(Type::of(&field))),
        // Our own functions say what is wrong. DataFusion's print its structures.
        Err(error) => Error::find(&error).map_or(Ok(None), Err),
    }
}
