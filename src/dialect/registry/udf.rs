//! A kernel as DataFusion calls it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::function::Kernel;
use super::{Call, Registry};
use crate::dialect::typed::scalar_at;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// A [`Kernel`], or a closure in its place.
type AnyKernel<'a> = &'a dyn Fn(&Call) -> Result<ArrayRef>;

/// One overload of a function, for the types of one call.
#[derive(Clone)]
pub(crate) struct KernelFunc {
    pub(crate) name: &'static str,
    /// The overload's position among those of the function.
    pub(crate) overload: usize,
    pub(crate) types: Vec<Type>,
    pub(crate) result: Type,
    /// Where the call is in the job, for its errors. Calls that differ only here are equal.
    pub(crate) location: Option<Location>,
    kernel: Kernel,
    signature: Signature,
    registry: &'static Registry,
}

impl KernelFunc {
    /// The kernel at position `overload` of the function `name`.
    pub(crate) fn try_new(
        registry: &'static Registry,
        name: &str,
        overload: usize,
        types: Vec<Type>,
        result: Type,
    ) -> Result<Self> {
        let unknown = || Error::internal(format!("there is no kernel {overload} of {name}"));
        let function = registry.functions.get(name).ok_or_else(unknown)?;
        let kernel = function.overloads.get(overload).ok_or_else(unknown)?;
        let signature = match types.len() {
            0 => Signature::nullary(function.volatility),
            count => Signature::any(count, function.volatility),
        };
        Ok(Self {
            name: function.name,
            overload,
            types,
            result,
            location: None,
            kernel: kernel.as_kernel()?,
            signature,
            registry,
        })
    }

    /// The results for `rows` rows. An argument has that many values, or one for them all.
    pub(super) fn run(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.run_with(args, rows, &self.kernel)
    }

    fn run_with(&self, args: &[ArrayRef], rows: usize, kernel: AnyKernel) -> Result<ArrayRef> {
        let call = Call {
            args,
            types: &self.types,
            result: &self.result,
            rows,
            registry: self.registry,
        };
        let near_call = |error: Error| match self.location {
            Some(start) => error.near(start.line, start.column),
            None => error,
        };
        kernel(&call).map_err(|error| near_call(error).of_row([]))
    }

    /// The results of `call`, as `kernel` computes them.
    pub(super) fn invoke_with(
        &self,
        call: ScalarFunctionArgs,
        kernel: AnyKernel,
    ) -> DfResult<ColumnarValue> {
        let mut is_constant = self.signature.volatility != Volatility::Volatile;
        let mut args = Vec::with_capacity(call.args.len());
        for arg in call.args {
            args.push(match arg {
                ColumnarValue::Scalar(value) => value.to_array()?,
                ColumnarValue::Array(array) => {
                    is_constant = false;
                    array
                }
            });
        }
        if is_constant && call.number_rows > 0 {
            let result = self.run_with(&args, 1, kernel)?;
            let value = scalar_at(&result, 0)?;
            return Ok(ColumnarValue::Scalar(value));
        }
        if call.number_rows == 0 {
            // A constant that would fail must not, as long as no row asks for it.
            let empty = datafusion::arrow::array::new_empty_array(&self.result.data_type());
            return Ok(ColumnarValue::Array(empty));
        }
        Ok(ColumnarValue::Array(self.run_with(
            &args,
            call.number_rows,
            kernel,
        )?))
    }

    fn identity(&self) -> (&str, usize, &[Type], &Type) {
        (self.name, self.overload, &self.types, &self.result)
    }
}

impl ScalarUDFImpl for KernelFunc {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(self.result.data_type())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> DfResult<FieldRef> {
        Ok(Arc::new(self.result.field(self.name)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        self.invoke_with(call, &self.kernel)
    }
}

impl PartialEq for KernelFunc {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for KernelFunc {}

impl Hash for KernelFunc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl std::fmt::Debug for KernelFunc {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.identity().fmt(out)
    }
}
