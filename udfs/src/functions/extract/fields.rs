//! The fields of `ai.extract`, read from a list of columns such as
//! `total DECIMAL(12,2) NOT NULL COMMENT 'with tax', currency ENUM('EUR', 'USD')`.

use datafusion::arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::sql::sqlparser::ast::{
    self, ArrayElemTypeDef, EnumMember, ExactNumberInfo, TimezoneInfo,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use pramen_core::error::shown;
use pramen_core::{Error, Result};

/// The most lists and structs that a type may have within each other.
const MAX_DEPTH: usize = 50;

/// One field of an answer, or of a struct in it.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) kind: Kind,
    /// It is `NOT NULL`.
    pub(super) is_required: bool,
    /// What the model is told of it.
    pub(super) comment: Option<String>,
}

/// The type of a [`Member`].
#[derive(Debug)]
pub(super) enum Kind {
    Scalar(DataType),
    /// A text that must be one of these.
    Enum(Vec<String>),
    List(Box<Kind>),
    Struct(Vec<Member>),
}

impl Kind {
    /// The type of its values in SQL. Any of them may be NULL there.
    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(data_type) => data_type.clone(),
            Self::Enum(_) => DataType::Utf8View,
            Self::List(element) => DataType::new_list(element.data_type(), true),
            Self::Struct(members) => DataType::Struct(arrow_fields(members)),
        }
    }
}

pub(super) fn arrow_fields(members: &[Member]) -> Fields {
    let field = |member: &Member| Field::new(&member.name, member.kind.data_type(), true);
    members.iter().map(field).collect()
}

/// Reads a list of columns.
pub(super) fn parse_fields(text: &str) -> Result<Vec<Member>> {
    parse(text).map_err(|error| {
        let why = match error {
            ParserError::TokenizerError(why) | ParserError::ParserError(why) => why,
            ParserError::RecursionLimitExceeded => "they are nested too deeply".to_owned(),
        };
        Error::invalid(format!("cannot read the fields {}: {why}", shown(text)))
            .with_help("write them as columns: 'total DECIMAL(12,2), due DATE, tags TEXT[]'")
    })
}

type Parsed<T> = Result<T, ParserError>;

fn parse(text: &str) -> Parsed<Vec<Member>> {
    let mut tokens = Vec::new();
    for token in Tokenizer::new(&GenericDialect, text).tokenize()? {
        match token {
            // It closes two types.
            Token::ShiftRight => tokens.extend([Token::Gt, Token::Gt]),
            other => tokens.push(other),
        }
    }
    let mut parser = Parser::new(&GenericDialect).with_tokens(tokens);
    let members = members(&mut parser, 0)?;
    parser.expect_token(&Token::EOF)?;
    Ok(members)
}

/// Names are folded to lower case unless they are quoted, as in SQL.
fn members(parser: &mut Parser, depth: usize) -> Parsed<Vec<Member>> {
    let mut members: Vec<Member> = Vec::new();
    loop {
        let identifier = parser.parse_identifier()?;
        let name = match identifier.quote_style {
            Some(_) => identifier.value,
            None => identifier.value.to_lowercase(),
        };
        if members.iter().any(|member| member.name == name) {
            return refuse(format!("`{name}` is there twice"));
        }
        // Some dialects write `name: type` in a struct.
        let _ = parser.consume_token(&Token::Colon);
        let mut member = Member {
            name,
            kind: kind(parser, depth)?,
            is_required: false,
            comment: None,
        };
        loop {
            if parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]) {
                member.is_required = true;
            } else if parser.parse_keyword(Keyword::COMMENT) {
                member.comment = Some(parser.parse_literal_string()?);
            } else if !parser.parse_keyword(Keyword::NULL) {
                break;
            }
        }
        members.push(member);
        if !parser.consume_token(&Token::Comma) {
            return Ok(members);
        }
    }
}

/// Structs are read here, because the SQL parser allows their fields no `NOT NULL` or `COMMENT`.
fn kind(parser: &mut Parser, mut depth: usize) -> Parsed<Kind> {
    check_depth(depth)?;
    let mut kind = if parser.parse_keyword(Keyword::STRUCT) {
        let closing = if parser.consume_token(&Token::LParen) {
            Token::RParen
        } else {
            parser.expect_token(&Token::Lt)?;
            Token::Gt
        };
        let members = members(parser, depth + 1)?;
        parser.expect_token(&closing)?;
        Kind::Struct(members)
    } else if parser.parse_keyword_with_tokens(Keyword::ARRAY, &[Token::Lt]) {
        let element = kind(parser, depth + 1)?;
        parser.expect_token(&Token::Gt)?;
        Kind::List(Box::new(element))
    } else {
        return plain_kind(&parser.parse_data_type()?, depth);
    };
    while parser.consume_tokens(&[Token::LBracket, Token::RBracket]) {
        depth += 1;
        check_depth(depth)?;
        kind = Kind::List(Box::new(kind));
    }
    Ok(kind)
}

/// The kind of a type that has no struct in it, or why no field can have `sql_type`.
fn plain_kind(sql_type: &ast::DataType, depth: usize) -> Parsed<Kind> {
    use ast::DataType as Sql;
    check_depth(depth)?;
    Ok(Kind::Scalar(match sql_type {
        Sql::Text | Sql::String(None) | Sql::Varchar(None) => DataType::Utf8View,
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::SmallInt(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) => DataType::Int32,
        Sql::BigInt(_) => DataType::Int64,
        Sql::Real => DataType::Float32,
        Sql::Float(_) | Sql::Double(_) | Sql::DoublePrecision => DataType::Float64,
        Sql::Decimal(digits) | Sql::Numeric(digits) => match *digits {
            ExactNumberInfo::None => DataType::Decimal128(38, 10),
            ExactNumberInfo::Precision(precision @ 1..=38) => {
                DataType::Decimal128(precision as u8, 0)
            }
            ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale)
                if (0..=precision as i64).contains(&scale) =>
            {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => {
                return refuse(format!(
                    "{sql_type} needs a precision of at most 38, and a scale within it"
                ));
            }
        },
        Sql::Date => DataType::Date32,
        Sql::Time(None, TimezoneInfo::None) => DataType::Time64(TimeUnit::Microsecond),
        Sql::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        Sql::Timestamp(None, _) => DataType::Timestamp(TimeUnit::Microsecond, None),
        Sql::Array(ArrayElemTypeDef::SquareBracket(element, None)) => {
            return Ok(Kind::List(Box::new(plain_kind(element, depth + 1)?)));
        }
        Sql::Enum(values, None) => return enum_kind(values),
        other => return refuse(format!("{other} cannot be extracted")),
    }))
}

fn enum_kind(values: &[EnumMember]) -> Parsed<Kind> {
    let mut names = Vec::new();
    for value in values {
        match value {
            EnumMember::Name(name) if !names.contains(name) => names.push(name.clone()),
            EnumMember::Name(name) => return refuse(format!("{} is there twice", shown(name))),
            EnumMember::NamedValue(..) => return refuse("an ENUM takes no numbers".to_owned()),
        }
    }
    Ok(Kind::Enum(names))
}

fn check_depth(depth: usize) -> Parsed<()> {
    if depth > MAX_DEPTH {
        return Err(ParserError::RecursionLimitExceeded);
    }
    Ok(())
}

fn refuse<T>(why: String) -> Parsed<T> {
    Err(ParserError::ParserError(why))
}
