//! `j.name` and `j['name']`, where `j` is text. Whoever writes that means JSON, and is told how it
//! is read.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, Result, TableReference};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, GetFieldAccess, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

use crate::Error;

/// Refuses to take a field of text.
#[derive(Debug)]
pub(super) struct TextFieldPlanner;

impl ExprPlanner for TextFieldPlanner {
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let is_by_name = matches!(access.field_access, GetFieldAccess::NamedStructField { .. });
        if is_by_name
            && access
                .expr
                .get_type(schema)
                .is_ok_and(|own| own.is_string())
        {
            return Err(refusal().into());
        }
        Ok(PlannerResult::Original(access))
    }

    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        _: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        if !field.data_type().is_string() {
            return Ok(PlannerResult::Original(Vec::new()));
        }
        // DataFusion drops an error from here and asks the next planner, so the refusal is left to
        // a function that has no type.
        let column = Expr::Column(Column::new(qualifier.cloned(), field.name()));
        let function = TextFieldFunc {
            signature: Signature::any(1, Volatility::Immutable),
        };
        Ok(PlannerResult::Planned(
            ScalarUDF::from(function).call(vec![column]),
        ))
    }
}

fn refusal() -> Error {
    Error::invalid("text has no fields")
        .with_help("JSON is read with -> and ->>, as in j ->> 'name'")
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TextFieldFunc {
    signature: Signature,
}

impl ScalarUDFImpl for TextFieldFunc {
    fn name(&self) -> &str {
        "field_of_text"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Err(refusal().into())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Err(refusal().into())
    }
}
