//! `ai.chunk`: a text as a list of short ones, ready to be embedded. It asks no model.

mod split;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringViewBuilder};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use pramen_core::{Error, Result};

pub(crate) use self::split::split;
use super::SECTION;

pub(crate) const NAME: &str = "ai.chunk";
pub(crate) const USAGE: &str = "ai.chunk(text [, size => 1000, overlap => 0])";
/// The parameters after the text, each with its default.
pub(crate) const PARAMETERS: [(&str, i64); 2] = [("size", 1000), ("overlap", 0)];
const DESCRIPTION: &str = "A list of texts of at most `size` characters, cut at headings, \
                           paragraphs and sentences. It calls no model.";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ChunkFunc {
    aliases: [String; 1],
    documentation: Documentation,
    signature: Signature,
}

impl Default for ChunkFunc {
    fn default() -> Self {
        let all = [DataType::Utf8View, DataType::Int64, DataType::Int64];
        let forms = (1..=all.len()).map(|count| TypeSignature::Exact(all[..count].to_vec()));
        Self {
            aliases: [NAME.replace('.', "_")],
            documentation: Documentation::builder(SECTION, DESCRIPTION, USAGE).build(),
            signature: Signature::one_of(forms.collect(), Volatility::Immutable),
        }
    }
}

impl ScalarUDFImpl for ChunkFunc {
    fn name(&self) -> &str {
        NAME
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&self.documentation)
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::new_list(DataType::Utf8View, true))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let columns = args.args.iter().map(|arg| arg.to_array(args.number_rows));
        let columns = columns.collect::<DfResult<Vec<_>>>()?;
        let lists = chunk_rows(&columns).map_err(|error| error.in_stage(NAME))?;
        Ok(ColumnarValue::Array(lists))
    }
}

/// The chunks of each row. A NULL in any of `columns` gives NULL.
fn chunk_rows(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let texts = columns.first().and_then(|texts| texts.as_string_view_opt());
    let texts = texts.ok_or_else(|| Error::internal("the argument is not text"))?;
    let number = |parameter: usize, row: usize| match columns.get(parameter + 1) {
        Some(column) => {
            let numbers = column.as_primitive_opt::<Int64Type>()?;
            numbers.is_valid(row).then(|| numbers.value(row))
        }
        None => Some(PARAMETERS[parameter].1),
    };
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for (row, text) in texts.iter().enumerate() {
        let (Some(text), Some(size), Some(overlap)) = (text, number(0, row), number(1, row)) else {
            lists.append_null();
            continue;
        };
        if size < 1 || !(0..=size / 2).contains(&overlap) {
            let message = format!(
                "`size` must be 1 or more, and `overlap` from 0 to half of it, not {size} and \
                 {overlap}"
            );
            return Err(Error::invalid(message).with_help(USAGE));
        }
        lists.append_value(split(text, size as usize, overlap as usize).map(Some));
    }
    Ok(Arc::new(lists.finish()))
}
