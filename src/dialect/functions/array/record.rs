//! Making a record from its fields, and taking it apart.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, StructArray, new_null_array};
use datafusion::arrow::compute::{and, is_not_null, is_null, nullif, or};

use super::layout::{SAME_TYPE, argument, reader};
use crate::dialect::registry::kernel::{Int8, downcast};
use crate::dialect::registry::{
    Call, MAKE_ROW, MAKE_STRUCT, Overload, Param, Registry, Resolver, Returns,
};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    // The first argument is a NULL of the result's type, and the fields follow it.
    // A row and a struct differ only in the text that a table's column gets for them.
    for name in [MAKE_ROW, MAKE_STRUCT] {
        registry
            .internal(name)
            .add(Overload::kernel([Param::Any], SAME_TYPE, make_record).variadic());
    }
    // The second argument is the field's position, as a constant.
    let params = [Param::Record, Param::Is(Type::Int8)];
    registry.internal("record_field").add(Overload::kernel(
        params,
        Returns::From(field_type),
        field,
    ));
    let test = |kernel| Overload::kernel([Param::Record], Returns::Is(Type::Bool), kernel);
    registry
        .internal("has_only_nulls")
        .add(test(|call| all_fields(call, true)));
    registry
        .internal("has_no_nulls")
        .add(test(|call| all_fields(call, false)));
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

/// The name and the type of each field of the record type `ty`.
pub(super) fn fields_of(ty: &Type) -> Result<&[(String, Type)]> {
    match ty {
        Type::Record(fields) => Ok(fields),
        _ => Err(Error::internal(format!("{ty} was taken for a record"))),
    }
}

fn field_type(args: &[Typed]) -> Result<Type> {
    let fields = fields_of(&argument(args, 0)?.ty)?;
    let position = argument(args, 1)?.constant_integer();
    let field = position.and_then(|position| fields.get(position as usize));
    Ok(field.ok_or_else(no_such_field)?.1.clone())
}

fn no_such_field() -> Error {
    Error::internal("a record has no field at this position")
}

/// The field of a NULL record is NULL, whatever its column holds there.
fn field(call: &Call) -> Result<ArrayRef> {
    let records = call.column(0)?;
    let columns = downcast::<StructArray>(&records)?.columns();
    let position = reader::<Int8>(call, 1)?.get(0);
    let column = position.and_then(|position| columns.get(position as usize));
    let column = column.ok_or_else(no_such_field)?;
    if records.null_count() == 0 || *call.result == Type::Unknown {
        return Ok(Arc::clone(column));
    }
    Ok(nullif(column, &is_null(&records)?)?)
}

/// Whether all the fields of each record are NULL; or none is, unless `wants_nulls`.
fn all_fields(call: &Call, wants_nulls: bool) -> Result<ArrayRef> {
    let records = call.column(0)?;
    let test = if wants_nulls { is_null } else { is_not_null };
    let mut all_pass = BooleanArray::from(vec![true; call.rows]);
    for column in downcast::<StructArray>(&records)?.columns() {
        all_pass = and(&all_pass, &test(column)?)?;
    }
    let combine = if wants_nulls { or } else { and };
    Ok(Arc::new(combine(&test(&records)?, &all_pass)?))
}

fn make_record(call: &Call) -> Result<ArrayRef> {
    let fields = fields_of(call.result)?;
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
    resolver.call(MAKE_STRUCT, values)
}
