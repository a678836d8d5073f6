//! SQL types that travel through Arrow as text, marked in their column's metadata.

use datafusion::arrow::datatypes::{DataType, Field};

/// The metadata key under which Arrow names an extension type.
const EXTENSION: &str = "ARROW:extension:name";

/// The metadata key that tells apart the SQL types which are stored alike, such as `json` and
/// `jsonb`, or `text` and `char(n)`. Only a query's operators differ for them.
pub const SQL_TYPE_KEY: &str = "pramen.sql_type";

/// A SQL type that Arrow lacks, and that a text column therefore carries in its metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExtensionType {
    /// A JSON document.
    Json,
    /// A UUID, in its usual lower-case form.
    Uuid,
    /// A number with any count of digits.
    Numeric,
}

impl ExtensionType {
    fn extension(self) -> &'static str {
        match self {
            Self::Json => "arrow.json",
            Self::Uuid => "pramen.uuid",
            Self::Numeric => "pramen.numeric",
        }
    }

    /// What `field` stands for, if it is more than text.
    pub fn of(field: &Field) -> Option<Self> {
        if !field.data_type().is_string() {
            return None;
        }
        let name = field.metadata().get(EXTENSION)?;
        [Self::Json, Self::Uuid, Self::Numeric]
            .into_iter()
            .find(|known| known.extension() == name)
    }

    /// A text column of this type.
    pub fn field(self, name: &str) -> Field {
        Field::new(name, DataType::Utf8View, true)
            .with_metadata([(EXTENSION.to_owned(), self.extension().to_owned())].into())
    }
}
