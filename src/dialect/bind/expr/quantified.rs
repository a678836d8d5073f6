//! `ANY` and `ALL` over an array.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, col, lit};
use datafusion::sql::sqlparser::ast;

use super::Quantifier;
use super::operator::comparison_of;
use crate::dialect::bind::Binder;
use crate::dialect::bind::scope::Scope;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The most elements of a constant array for which `= ANY` becomes an `IN` list.
const MAX_LISTED_ELEMENTS: usize = 1000;

impl Binder<'_> {
    /// `left symbol ANY (array)`, or `ALL`.
    pub(super) fn quantified_array(
        &mut self,
        left: &ast::Expr,
        symbol: &str,
        array: &ast::Expr,
        quantifier: Quantifier,
        scope: &Scope,
    ) -> Result<Typed> {
        let value = self.expr(left, scope)?;
        let array = self.expr(array, scope)?;
        let [value, array] = self.typed_operands(value, array)?;
        let comparison = comparison_of(symbol);

        let is_membership = matches!(
            (comparison, quantifier),
            (Some(Operator::Eq), Quantifier::Any) | (Some(Operator::NotEq), Quantifier::All)
        );
        // A scan can use a list of constants to skip rows.
        if is_membership && let Some(mut operands) = listed_elements(&array)? {
            operands.insert(0, value);
            let mut keys = self.resolver.comparable(operands)?;
            let key = keys.remove(0);
            return Ok(Typed::condition(
                key.in_list(keys, quantifier == Quantifier::All),
            ));
        }

        // The kernel binds the operator for itself. This finds its errors before any row is read.
        let element = Typed::new(col("element"), array.ty.innermost().clone());
        let test = match comparison {
            Some(operator) => self.resolver.compare(value.clone(), operator, element)?,
            None => self.resolver.call(symbol, [value.clone(), element])?,
        };
        if test.ty != Type::Bool {
            return Err(
                Error::invalid(format!("{symbol} gives {}, and not boolean", test.ty))
                    .with_help("ANY and ALL follow a comparison, such as = or LIKE"),
            );
        }
        let name = match quantifier {
            Quantifier::Any => "any_element",
            Quantifier::All => "all_elements",
        };
        self.resolver
            .call(name, [value, array, Typed::text(symbol)])
    }

    /// The operands of `ANY` or `ALL`. One that is a quoted literal takes its type from the other.
    fn typed_operands(&mut self, value: Typed, array: Typed) -> Result<[Typed; 2]> {
        let value = self.resolver.normalize(value)?;
        let array = self.resolver.normalize(array)?;
        match (&value.ty, &array.ty) {
            (_, Type::Unknown) => {
                let value = self.resolver.known(value)?;
                let array = self.cast_to(array, Type::array(literal_type(&value.ty)))?;
                Ok([value, array])
            }
            (Type::Unknown, Type::Array(element)) => Ok([
                self.cast_to(value, literal_type(element.innermost()))?,
                array,
            ]),
            (_, Type::Array(_)) => Ok([value, array]),
            (_, other) => Err(
                Error::invalid(format!("ANY and ALL take an array, not {other}"))
                    .with_help("write ARRAY[a, b], or a subquery"),
            ),
        }
    }
}

/// The type of a quoted literal beside a value of `ty`, whose scale does not limit its digits.
fn literal_type(ty: &Type) -> Type {
    if ty.is_numeric() {
        Type::Numeric
    } else {
        ty.clone()
    }
}

/// The elements of `array`, if it is a constant of one dimension with a few of them.
fn listed_elements(array: &Typed) -> Result<Option<Vec<Typed>>> {
    let (Some(ScalarValue::List(list)), Some(ty)) = (array.constant(), array.ty.element()) else {
        return Ok(None);
    };
    let elements = list.value(0);
    let is_short = (1..=MAX_LISTED_ELEMENTS).contains(&elements.len());
    if array.is_null() || !is_short || ty.data_type().is_nested() {
        return Ok(None);
    }
    let mut constants = Vec::new();
    for index in 0..elements.len() {
        let element = ScalarValue::try_from_array(&elements, index)?;
        constants.push(Typed::new(lit(element), ty.clone()));
    }
    Ok(Some(constants))
}
