//! SQL types that travel through Arrow as text, marked in their column's metadata.

use datafusion::arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

/// The metadata key under which Arrow names an extension type.
const EXTENSION: &str = "ARROW:extension:name";

/// The metadata key that tells apart the SQL types which are stored alike, such as `json` and
/// `jsonb`, or `text` and `char(n)`. Only a query's operators differ for them.
pub const SQL_TYPE_KEY: &str = "pramen.sql_type";

/// Starts the name of a list's elements, where that name tells their SQL type.
const ELEMENT_PREFIX: &str = "pramen_item_";

/// The name of a list that is an inner dimension of an array, and so has the length of its
/// neighbours. DataFusion keeps the name of a list's elements in places where it drops their
/// metadata.
pub const DIMENSION: &str = "dimension";

/// What [`SQL_TYPE_KEY`] says of `field`, which may be a [`list_element`].
pub fn sql_type_name(field: &Field) -> Option<&str> {
    let marked = field.metadata().get(SQL_TYPE_KEY).map(String::as_str);
    marked.or_else(|| field.name().strip_prefix(ELEMENT_PREFIX))
}

/// `field` as the elements of a list. Their SQL type moves from the metadata into the name, because
/// DataFusion keeps only that when it makes a constant of a list.
pub fn list_element(field: Field) -> Field {
    let name = match (sql_type_name(&field), ExtensionType::of(&field)) {
        (Some(name), _) => name,
        (None, Some(ExtensionType::Json)) => "json",
        (None, Some(ExtensionType::Uuid)) => "uuid",
        (None, Some(ExtensionType::Numeric)) => "numeric",
        (None, None) => return field.with_name(Field::LIST_FIELD_DEFAULT_NAME),
    };
    let name = format!("{ELEMENT_PREFIX}{name}");
    Field::new(name, field.data_type().clone(), true)
}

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
        let Some(name) = field.metadata().get(EXTENSION) else {
            return match field.name().strip_prefix(ELEMENT_PREFIX)? {
                "json" | "jsonb" => Some(Self::Json),
                "uuid" => Some(Self::Uuid),
                "numeric" => Some(Self::Numeric),
                _ => None,
            };
        };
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

/// The name of a type of the server's that travels as its text, such as `inet` or an enum.
const SERVER_TYPE_KEY: &str = "pramen.server_type";

/// A type that only the server knows. Its values are held as the text that the server prints.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ServerType {
    /// Its name in SQL.
    pub name: String,
    /// For an enum, its labels in their order.
    pub labels: Option<Vec<String>>,
}

impl ServerType {
    /// The type that `field` is marked with, if any.
    pub fn of(field: &Field) -> Option<Self> {
        serde_json::from_str(field.metadata().get(SERVER_TYPE_KEY)?).ok()
    }

    /// The type that `field` is marked with, or else the elements of its lists.
    pub fn within(field: &Field) -> Option<Self> {
        match field.data_type() {
            DataType::List(element) => Self::within(element),
            _ => Self::of(field),
        }
    }

    /// The entry in a column's metadata that marks it with this type.
    pub fn mark(&self) -> (String, String) {
        let json = serde_json::json!({"name": self.name, "labels": self.labels});
        (SERVER_TYPE_KEY.to_owned(), json.to_string())
    }

    /// Whether it is `citext`, which compares in any letter case.
    pub fn ignores_case(&self) -> bool {
        self.name == "citext" || self.name.ends_with(".citext")
    }

    /// What a message calls it. An array travels as its text only if it has several dimensions.
    pub fn description(&self) -> String {
        match self.name.ends_with("[]") {
            true => format!("{} of several dimensions", self.name),
            false => self.name.clone(),
        }
    }

    /// Whether two of its values are known to be equal just if their texts are.
    pub fn is_equal_by_text(&self) -> bool {
        const NAMES: [&str; 16] = [
            "inet",
            "cidr",
            "macaddr",
            "macaddr8",
            "money",
            "bit",
            "\"bit\"",
            "bit varying",
            "oid",
            "ltree",
            "time with time zone",
            "int4range",
            "int8range",
            "daterange",
            "tsrange",
            "tstzrange",
        ];
        self.labels.is_some() || NAMES.contains(&self.name.as_str())
    }
}
