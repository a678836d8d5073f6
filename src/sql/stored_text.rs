//! The text of a condition of which a spool stores a hash. It must stay as it is, however the
//! grammar and its trees change.

use std::fmt::Display;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, CastKind, DataType, Expr, Ident, Subscript, TimezoneInfo, Value, VisitMut,
    visit_expressions_mut,
};

use super::expr::is_bare_call_of;
use super::normalize;

/// `node` as it prints, but for the few forms that are stored in another spelling.
pub(crate) fn stored_text<T: Clone + VisitMut + Display>(node: &T) -> String {
    let mut node = node.clone();
    let _ = visit_expressions_mut(&mut node, |expr| {
        respell(expr);
        ControlFlow::<()>::Continue(())
    });
    node.to_string()
}

fn respell(expr: &mut Expr) {
    match expr {
        Expr::Function(call) if is_bare_call_of(call, &["now", "current_timestamp"]) => {
            *expr = Expr::Cast {
                kind: CastKind::Cast,
                expr: expr.clone().into(),
                data_type: DataType::Timestamp(None, TimezoneInfo::Tz),
                array: false,
                format: None,
            };
        }
        Expr::Function(call) if is_bare_call_of(call, &["ceil", "floor"]) => {
            call.name = vec![Ident::new(call.name.to_string().to_uppercase())].into();
        }
        Expr::CompoundFieldAccess { root, access_chain }
            if matches!(**root, Expr::Function(_) | Expr::Nested(_)) =>
        {
            for access in access_chain {
                if let AccessExpr::Dot(Expr::Identifier(name)) = access {
                    let index = Expr::value(Value::SingleQuotedString(normalize(name)));
                    *access = AccessExpr::Subscript(Subscript::Index { index });
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::parser::Parser;

    use super::stored_text;
    use crate::sql::grammar::Grammar;

    #[test]
    fn conditions_keep_the_text_that_spools_have_hashed() {
        let written = "at > now() - interval '1 day' AND floor(x) = (s).Id";
        let mut parser = Parser::new(&Grammar).try_with_sql(written).unwrap();

        assert_eq!(
            stored_text(&parser.parse_expr().unwrap()),
            "at > CAST(now() AS TIMESTAMPTZ) - INTERVAL '1 day' AND FLOOR(x) = (s)['id']"
        );
    }
}
