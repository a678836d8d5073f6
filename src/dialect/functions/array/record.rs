//! Making a record from its fields.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StructArray, new_null_array};

use super::layout::SAME_TYPE;
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    // The first argument is a NULL of the result's type, and the fields follow it.
    registry
        .internal("make_record")
        .add(Overload::kernel([Param::Any], SAME_TYPE, make_record).variadic());
    registry
        .function(
            "named_struct",
            "A record, from the name and the value of each field in turn.",
        )
        .add(
            Overload::rewrite([Param::Any], named_struct)
                .variadic()
                .extension(),
        );
    registry
        .function("struct", "A record whose fields are c0, c1 and so on.")
        .add(
            Overload::rewrite([Param::Any], numbered_struct)
                .variadic()
                .extension(),
        );
}

fn make_record(call: &Call) -> Result<ArrayRef> {
    let Type::Record(fields) = call.result else {
        return Err(Error::internal("a record has another type"));
    };
    let mut columns = Vec::new();
    for (index, (_, ty)) in (1..).zip(fields) {
        columns.push(match ty {
            Type::Unknown => new_null_array(&ty.data_type(), call.rows),
            _ => call
                .registry
                .cast_array(&call.column(index)?, call.type_of(index)?, ty)?,
        });
    }
    let fields = fields.iter().map(|(name, ty)| ty.field(name)).collect();
    let records = StructArray::try_new_with_length(fields, columns, None, call.rows)?;
    Ok(Arc::new(records))
}

fn named_struct(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let mut names = Vec::new();
    let mut values = Vec::new();
    let mut args = args.into_iter();
    while let Some(name) = args.next() {
        let (Some(name), Some(value)) = (name.constant_text(), args.next()) else {
            return Err(
                Error::invalid("named_struct takes a constant name before each value")
                    .with_help("write named_struct('a', 1, 'b', 2)"),
            );
        };
        names.push(name.to_owned());
        values.push(value);
    }
    record_of(resolver, names, values)
}

fn numbered_struct(resolver: &Resolver, values: Vec<Typed>) -> Result<Typed> {
    let names = (0..values.len()).map(|index| format!("c{index}")).collect();
    record_of(resolver, names, values)
}

fn record_of(resolver: &Resolver, names: Vec<String>, mut values: Vec<Typed>) -> Result<Typed> {
    let types = values.iter().map(|value| value.ty.clone());
    let template = Typed::null(Type::Record(names.into_iter().zip(types).collect()))?;
    values.insert(0, template);
    resolver.call("make_record", values)
}
