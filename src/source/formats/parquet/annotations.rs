//! Parquet's `UUID`, `JSON` and `ENUM`: bytes, with a note of what they stand for.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::parquet::arrow::ARROW_SCHEMA_META_KEY;
use datafusion::parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::FileMetaData;
use datafusion::parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};
use pramen_core::text::ExtensionType;

use crate::source::file_format::EncodeError;

const UUID_BYTES: i32 = 16;
pub(super) const UUID_STORAGE: DataType = DataType::FixedSizeBinary(UUID_BYTES);

fn is_enum(node: &Type) -> bool {
    let info = node.get_basic_info();
    info.converted_type() == ConvertedType::ENUM
        || info.logical_type_ref() == Some(&LogicalType::Enum)
}

/// `schema`, with a string for each `ENUM`, which the library would read as bytes. `None` if it has
/// none.
pub(super) fn enums_as_strings(
    schema: &SchemaDescriptor,
) -> ParquetResult<Option<SchemaDescriptor>> {
    if !schema
        .columns()
        .iter()
        .any(|leaf| is_enum(leaf.self_type()))
    {
        return Ok(None);
    }
    let root = with_strings(&schema.root_schema_ptr())?;
    Ok(Some(SchemaDescriptor::new(root)))
}

fn with_strings(node: &TypePtr) -> ParquetResult<TypePtr> {
    Ok(Arc::new(match &**node {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(with_strings).collect::<Result<_, _>>()?,
        },
        leaf if is_enum(leaf) => {
            Type::primitive_type_builder(leaf.name(), PhysicalType::BYTE_ARRAY)
                .with_repetition(leaf.get_basic_info().repetition())
                .with_logical_type(Some(LogicalType::String))
                .build()?
        }
        _ => return Ok(Arc::clone(node)),
    }))
}

/// The columns of a file whose ids are those of their bytes: each `ENUM`, and each `UUID` that no
/// Arrow schema describes. Stored ids were made so, and must not change. A list or a
/// struct with such a value has the type `Null` here.
pub(super) fn hashed_as_bytes(file: &FileMetaData) -> Vec<Field> {
    let mut pairs = file.key_value_metadata().into_iter().flatten();
    let has_arrow_schema = pairs.any(|pair| pair.key == ARROW_SCHEMA_META_KEY);
    let stored_type = |node: &Type| match node.get_basic_info().logical_type_ref() {
        Some(LogicalType::Uuid) if !has_arrow_schema => Some(UUID_STORAGE),
        _ => is_enum(node).then_some(DataType::BinaryView),
    };
    let column_of = |leaf: &ColumnDescPtr| {
        let is_nested = leaf.path().parts().len() > 1 || leaf.max_rep_level() > 0;
        let stored = stored_type(leaf.self_type())?;
        let data_type = if is_nested { DataType::Null } else { stored };
        Some(Field::new(leaf.path().parts().first()?, data_type, true))
    };
    file.schema_descr()
        .columns()
        .iter()
        .filter_map(column_of)
        .collect()
}

/// `field` in the form by which the library's writer knows a `UUID` or `JSON`.
pub(super) fn annotated(field: &Field) -> Field {
    let extension = |name: &str| {
        let pairs = [
            ("ARROW:extension:name", name),
            ("ARROW:extension:metadata", ""),
        ];
        HashMap::from(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())))
    };
    let field = field.clone();
    match ExtensionType::of(&field) {
        Some(ExtensionType::Json) => field.with_metadata(extension("arrow.json")),
        Some(ExtensionType::Uuid) => {
            (field.with_data_type(UUID_STORAGE)).with_metadata(extension("arrow.uuid"))
        }
        _ => field,
    }
}

/// The bytes of the UUIDs in `texts`.
pub(super) fn uuid_bytes(texts: &ArrayRef) -> Result<ArrayRef, EncodeError> {
    let texts = cast(texts, &DataType::Utf8View)?;
    let uuids = texts.as_string_view().iter();
    let uuids = uuids.map(|text| text.map(uuid::Uuid::parse_str).transpose());
    let uuids: Vec<_> = uuids.collect::<Result<_, _>>()?;
    let array =
        FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), UUID_BYTES)?;
    Ok(Arc::new(array))
}
