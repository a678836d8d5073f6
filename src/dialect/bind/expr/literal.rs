//! Literals. A number is exact, and quoted text takes its type from where it stands.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast::{self, DataType, FunctionArg, FunctionArgExpr, Value};

use crate::dialect::bind::{Binder, refusal};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

impl Binder<'_> {
    pub(super) fn literal(&mut self, literal: &Value) -> Result<Typed> {
        match literal {
            Value::Null => Typed::null(Type::Unknown),
            Value::Boolean(value) => Ok(Typed::bool(*value)),
            Value::Number(digits, false) => self.number(digits),
            Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::UnicodeStringLiteral(text) => Ok(Typed::quoted(text)),
            Value::DollarQuotedString(text) => Ok(Typed::quoted(&text.value)),
            Value::NationalStringLiteral(text) => {
                self.resolver.cast(Typed::quoted(text), &Type::Char)
            }
            Value::HexStringLiteral(digits) => {
                let bytes = hex::decode(digits).map_err(|_| bit_string())?;
                Ok(Typed::new(
                    lit(ScalarValue::BinaryView(Some(bytes))),
                    Type::Bytea,
                ))
            }
            Value::SingleQuotedByteStringLiteral(_) => Err(bit_string()),
            Value::Placeholder(name) => Err(Error::invalid(format!("{name} has no value"))
                .with_help("a parameter is written $name, and given with --set name=value")),
            _ => Err(refusal(
                "this kind of literal",
                "write text in single quotes",
            )),
        }
    }

    /// The number with these `digits`, in the first of `integer`, `bigint` and `numeric` that holds
    /// it.
    pub(super) fn number(&mut self, digits: &str) -> Result<Typed> {
        match digits.parse::<i64>() {
            Ok(value) if i32::try_from(value).is_ok() => Ok(Typed::new(lit(value), Type::WideInt4)),
            Ok(value) => Ok(Typed::int8(value)),
            Err(_) => self.resolver.as_numeric(Typed::quoted(digits)),
        }
    }
}

/// `x'1f'` is bytes here, and a string of bits in PostgreSQL. This fails if `expr` is something that
/// PostgreSQL would compute from those bits.
pub(super) fn refuse_bit_operation(expr: &ast::Expr) -> Result<()> {
    const ON_BITS: [&str; 8] = [
        "length",
        "substring",
        "position",
        "get_bit",
        "set_bit",
        "concat",
        "concat_ws",
        "format",
    ];
    let is_hex = |operand: &ast::Expr| match operand {
        ast::Expr::Value(literal) => matches!(literal.value, Value::HexStringLiteral(_)),
        _ => false,
    };
    let is_on_bits = match expr {
        ast::Expr::Cast {
            expr, data_type, ..
        } => *data_type != DataType::Bytea && is_hex(expr),
        ast::Expr::Substring { expr, .. }
        | ast::Expr::Position { expr, .. }
        | ast::Expr::Overlay { expr, .. } => is_hex(expr),
        ast::Expr::Function(call) if let ast::FunctionArguments::List(list) = &call.args => {
            let has_hex = list.args.iter().any(|arg| match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(operand)) => is_hex(operand),
                _ => false,
            });
            has_hex && ON_BITS.contains(&super::function_name(&call.name).as_str())
        }
        _ => false,
    };
    if is_on_bits {
        Err(bit_string())
    } else {
        Ok(())
    }
}

fn bit_string() -> Error {
    refusal(
        "a bit string",
        "write an integer, or bytes as '\\x1f'::bytea",
    )
}
