//! Telling the resolver which computation each piece of syntax is, while changes are traced.

use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, DuplicateTreatment, FunctionArguments, Subscript,
    UnaryOperator, Value,
};

use super::call::function_name;
use super::cast::cast_operation;
use super::operator::comparison_of;
use super::text::trim_function;
use crate::Result;
use crate::dialect::bind::Binder;
use crate::dialect::bind::scope::Scope;
use crate::dialect::registry::{Change, JSONB_PATH, Operation, without_constant_mark};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// The first version took these as syntax, though DataFusion has no function of the name.
const CALL_SYNTAX: [&str; 3] = ["unnest", "array", "make_map"];

impl Binder<'_> {
    /// What `bind` gives, and the expressions that it has bound directly. It gets each constant
    /// without its mark, so that it does just what it does when nothing is traced.
    pub(in crate::dialect::bind) fn with_operands<T>(
        &mut self,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<Typed>)> {
        let enclosing = self.operands.replace(Vec::new());
        let bound = bind(self);
        let operands = std::mem::replace(&mut self.operands, enclosing);
        Ok((bound?, operands.unwrap_or_default()))
    }

    /// [`Self::node`], with the mark or the check of its computation.
    pub(super) fn traced_node(&mut self, expr: &ast::Expr, scope: &Scope) -> Result<Typed> {
        if let ast::Expr::Nested(_) | ast::Expr::Collate { .. } = expr {
            return self.node(expr, scope);
        }
        let path = jsonb_path(expr);
        let (mut value, mut operands) = self.with_operands(|binder| match &path {
            Some((json, keys)) => {
                let json = binder.expr(json, scope)?;
                let keys = binder.exprs(keys.iter().copied(), scope)?;
                binder.resolver.jsonb_path(json, &keys)
            }
            None => binder.node(expr, scope),
        })?;
        let operation = match path {
            Some(_) => Some(Operation::Call(JSONB_PATH.to_owned())),
            None => self.operation(expr, &mut operands),
        };
        if let Some(operation) = operation {
            value = self.resolver.traced(&operation, &operands, value)?;
        }
        let Some(siblings) = &mut self.operands else {
            return Ok(value);
        };
        let unmarked = without_constant_mark(&value);
        siblings.push(value);
        Ok(unmarked)
    }

    /// The computation that a call of the function `name` is.
    pub(in crate::dialect::bind) fn call_operation(&self, name: &str) -> Operation {
        let state = &self.environment.state;
        let is_old = state.scalar_functions().contains_key(name)
            || state.aggregate_functions().contains_key(name)
            || state.window_functions().contains_key(name)
            || CALL_SYNTAX.contains(&name);
        match name {
            "row" | "struct" | "named_struct" => Operation::Container,
            _ if name == "id_from" || name.starts_with("ai.") => Operation::Stored,
            _ if !is_old => Operation::New,
            _ if self.resolver.registry.public(name).is_some() => Operation::Call(name.to_owned()),
            _ if CALL_SYNTAX.contains(&name) => Operation::Other("ARRAY(query) or make_map"),
            _ => Operation::Foreign,
        }
    }

    /// The computation that `expr` is, if it is one. `operands` are put as its rule expects them.
    fn operation(&self, expr: &ast::Expr, operands: &mut Vec<Typed>) -> Option<Operation> {
        use ast::Expr as Sql;
        let call = |name: &str| Operation::Call(name.to_owned());
        Some(match expr {
            Sql::Identifier(_) | Sql::CompoundIdentifier(_) | Sql::QualifiedWildcard(..) => {
                return None;
            }
            Sql::Value(_) if is_float_literal(expr) => Operation::FloatLiteral,
            Sql::Value(_) | Sql::Subquery(_) => return None,
            Sql::UnaryOp { op, expr } => match op {
                UnaryOperator::Not => Operation::Logic,
                // The sign and the digits were bound as one literal.
                _ if operands.is_empty() => return self.operation(expr, operands),
                _ => call(&op.to_string()),
            },
            Sql::BinaryOp { op, .. } => match op {
                BinaryOperator::And | BinaryOperator::Or => Operation::Logic,
                BinaryOperator::HashArrow | BinaryOperator::HashLongArrow => Operation::New,
                _ if comparison_of(&op.to_string()).is_some() => Operation::Comparison,
                _ => call(&op.to_string()),
            },
            Sql::Function(function) => self.function_operation(function, operands),
            Sql::Cast {
                kind, data_type, ..
            } => {
                let is_try = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                cast_operation(data_type, is_try)
            }
            Sql::TypedString(literal) => {
                operands.push(Typed::quoted(literal.value.value.clone().into_string()?));
                cast_operation(&literal.data_type, false)
            }
            Sql::Interval(interval) => interval_operation(interval, operands),
            Sql::Case {
                operand,
                conditions,
                else_result,
                ..
            } => Operation::Case {
                results: conditions.len() + usize::from(else_result.is_some()),
                is_simple: operand.is_some(),
            },
            Sql::IsNull(_) | Sql::IsNotNull(_) if has_record(operands) => {
                Operation::Other("IS NULL of a row")
            }
            Sql::IsNull(_)
            | Sql::IsNotNull(_)
            | Sql::IsTrue(_)
            | Sql::IsNotTrue(_)
            | Sql::IsFalse(_)
            | Sql::IsNotFalse(_)
            | Sql::IsUnknown(_)
            | Sql::IsNotUnknown(_) => Operation::Logic,
            Sql::IsDistinctFrom(..)
            | Sql::IsNotDistinctFrom(..)
            | Sql::Between { .. }
            | Sql::InList { .. } => Operation::Comparison,
            Sql::Tuple(_) | Sql::Struct { .. } | Sql::Dictionary(_) => Operation::Container,
            Sql::Map(_) if needs_no_common_type(operands) => Operation::Container,
            Sql::Array(_) => Operation::Mixture,
            Sql::CompoundFieldAccess { access_chain, .. } => {
                match access_chain.iter().all(is_plain_access) {
                    true => Operation::Container,
                    false => Operation::Changed(Change::FromTheEnd),
                }
            }
            Sql::Like {
                any: false,
                escape_char: None,
                ..
            }
            | Sql::ILike {
                any: false,
                escape_char: None,
                ..
            } if matches!(expr, Sql::Like { .. }) || has_ascii_pattern(operands) => call("~~"),
            Sql::Substring { .. } => call("substring"),
            Sql::Position { .. } => call("position"),
            Sql::Overlay { .. } => call("overlay"),
            Sql::Trim { trim_where, .. } => call(trim_function(*trim_where)),
            Sql::Extract { field, .. } => {
                let name = field.to_string();
                operands.insert(0, Typed::text(name.trim_matches('\'')));
                call("extract")
            }
            Sql::AtTimeZone { .. } => call("timezone"),
            Sql::Ceil { .. } => call("ceil"),
            Sql::Floor { .. } => call("floor"),
            Sql::Like { .. } | Sql::ILike { .. } => Operation::Other("this form of LIKE"),
            Sql::SimilarTo { .. } => Operation::Other("SIMILAR TO"),
            Sql::InSubquery { .. } | Sql::Exists { .. } => Operation::Other("IN or EXISTS"),
            Sql::AnyOp { .. } | Sql::AllOp { .. } => Operation::Other("ANY or ALL"),
            _ => Operation::Other("this kind of expression"),
        })
    }

    fn function_operation(&self, call: &ast::Function, operands: &mut Vec<Typed>) -> Operation {
        let name = function_name(&call.name);
        let FunctionArguments::List(list) = &call.args else {
            return self.call_operation(&name);
        };
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        match name.as_str() {
            "array_agg" | "string_agg" if is_distinct && list.clauses.is_empty() => {
                return Operation::Other("an aggregate with DISTINCT and no ORDER BY");
            }
            "count" if list.args.iter().any(is_whole_row) => {
                return Operation::Other("count(table.*)");
            }
            // Only the value and the default are brought to one type.
            "lag" | "lead" => {
                operands.truncate(list.args.len());
                if operands.len() > 1 {
                    operands.remove(1);
                }
            }
            _ => {}
        }
        self.call_operation(&name)
    }
}

fn is_whole_row(argument: &ast::FunctionArg) -> bool {
    matches!(
        argument,
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::QualifiedWildcard(_))
    )
}

/// Whether `expr` is a number that the first version read as a float.
fn is_float_literal(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Value(literal)
        if matches!(&literal.value, Value::Number(digits, _) if digits.parse::<i64>().is_err()))
}

/// Whether the keys and values of a map, which are `operands`, are all text, or half are text and
/// the others of one type.
fn needs_no_common_type(operands: &[Typed]) -> bool {
    let types = operands.iter().map(|operand| &operand.ty);
    let others: Vec<&Type> = types
        .filter(|ty| !matches!(ty, Type::Unknown | Type::Text))
        .collect();
    others.is_empty()
        || (others.len() * 2 == operands.len() && others.iter().all(|ty| *ty == others[0]))
}

fn has_record(operands: &[Typed]) -> bool {
    let is_record = |own: &Typed| matches!(own.ty.normal(), Type::Record(_));
    operands.iter().any(is_record)
}

/// Whether the last of `operands` is a constant with no letter whose case could be in question.
fn has_ascii_pattern(operands: &[Typed]) -> bool {
    let pattern = operands.last().and_then(Typed::constant_text);
    pattern.is_some_and(str::is_ascii)
}

/// Whether `access` is by a name, or by a position that is written as a literal with no sign.
fn is_plain_access(access: &AccessExpr) -> bool {
    matches!(
        access,
        AccessExpr::Dot(_)
            | AccessExpr::Subscript(Subscript::Index {
                index: ast::Expr::Value(_)
            })
    )
}

/// The first version read an interval's value and its one field together, as text.
fn interval_operation(interval: &ast::Interval, operands: &mut Vec<Typed>) -> Operation {
    let count = match &*interval.value {
        ast::Expr::Value(literal) => match &literal.value {
            Value::Number(text, _) | Value::SingleQuotedString(text) => Some(text),
            _ => None,
        },
        _ => None,
    };
    match (count, &interval.leading_field, &interval.last_field) {
        (Some(_), None, None) => Operation::Cast {
            to: Type::Interval,
            length: None,
            is_try: false,
        },
        (Some(count), Some(_), None) if count.parse::<i32>().is_ok() => {
            operands.clear();
            Operation::Container
        }
        _ => Operation::Other("this form of INTERVAL"),
    }
}

/// For `json::jsonb -> a -> b ->> c`, the JSON and the keys. The cast alone would change its text.
fn jsonb_path(expr: &ast::Expr) -> Option<(&ast::Expr, Vec<&ast::Expr>)> {
    let ast::Expr::BinaryOp {
        left,
        op: BinaryOperator::LongArrow,
        right,
    } = expr
    else {
        return None;
    };
    let mut keys = vec![&**right];
    let mut rest = &**left;
    loop {
        match rest {
            ast::Expr::Nested(inner) => rest = inner,
            ast::Expr::BinaryOp {
                left,
                op: BinaryOperator::Arrow,
                right,
            } => {
                keys.insert(0, right);
                rest = left;
            }
            ast::Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr: json,
                data_type: ast::DataType::JSONB,
                ..
            } => return Some((json, keys)),
            _ => return None,
        }
    }
}
