//! PostgreSQL's types, and the conversion of values between Arrow and binary `COPY`. Nothing here
//! talks to a server.
//!
//! [`PgType`] says which binary form a column has. `encode` writes that form and `decode` reads it;
//! `numeric` has both directions for the one type whose form is intricate.

mod decode;
mod encode;
mod numeric;
mod pg_type;

pub(super) use self::decode::Decoder;
pub(super) use self::encode::{Encoding, HEADER, TRAILER, encode};
pub(crate) use self::pg_type::PgType;
pub(crate) use self::pg_type::type_for_field;
pub(super) use self::pg_type::{CatalogType, TEXT_OID, base_of_domain, type_marks};
