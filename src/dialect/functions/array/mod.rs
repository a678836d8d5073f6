//! Arrays and records.
//!
//! An array is an Arrow list, and starts at 1. Unlike in PostgreSQL, its number of dimensions is a
//! part of its type. Only the empty array, which has none, fits every type.
//!
//! | Module | Owns |
//! |---|---|
//! | [`layout`] | reading and building arrays of any number of dimensions |
//! | [`parse`], [`print`] | arrays and records as text |
//! | [`keys`] | their order and equality |
//! | [`construct`], [`record`] | making them from their parts |
//! | [`subscript`] | elements and slices |
//! | [`dimensions`] | lengths and bounds |
//! | [`concat`], [`search`], [`reorder`] | joining, searching and sorting arrays |
//! | [`quantified`] | `ANY` and `ALL` |
//! | [`series`] | the functions that give rows |
//! | [`vector`] | pgvector's distances |
//! | [`lists`] | what only DataFusion has: lists of lists, and maps |

mod concat;
mod construct;
mod dimensions;
mod keys;
mod layout;
mod lists;
mod parse;
mod print;
mod quantified;
mod record;
mod reorder;
mod search;
mod series;
mod subscript;
mod vector;

use crate::dialect::registry::Registry;

pub(super) fn register(registry: &mut Registry) {
    parse::register(registry);
    print::register(registry);
    keys::register(registry);
    construct::register(registry);
    record::register(registry);
    subscript::register(registry);
    dimensions::register(registry);
    concat::register(registry);
    search::register(registry);
    reorder::register(registry);
    quantified::register(registry);
    series::register(registry);
    vector::register(registry);
}
