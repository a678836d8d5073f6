//! JSON made of a group's rows. `array_agg` gathers the values, and a kernel writes that array.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StructArray};

use super::encode::{Encoder, write_rows};
use crate::Result;
use crate::dialect::registry::{
    AggregateCall, Call, FunctionKind, Overload, Param, Registry, Resolver, Returns,
};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// Makes a record of its arguments, so that `array_agg` gathers them as one value.
const ENTRY: &str = "json_entry";

/// Writes gathered values as an array. Its second argument is a NULL of the result's type.
const ARRAY_OF_VALUES: &str = "json_array_of_values";

/// As [`ARRAY_OF_VALUES`], for values that are each in an [`ENTRY`].
const ARRAY_OF_ENTRIES: &str = "json_array_of_entries";

/// As [`ARRAY_OF_ENTRIES`], but each has a key and a value, and it writes an object.
const OBJECT_OF_ENTRIES: &str = "json_object_of_entries";

pub(super) fn register(registry: &mut Registry) {
    const ARRAY: &str = "A JSON array of the values, with the NULLs.";
    const OBJECT: &str = "A JSON object of the keys and the values.";
    let mut add = |name, summary, overload| {
        registry
            .function(name, summary)
            .with_kind(FunctionKind::Aggregate)
            .add(overload);
    };
    add(
        "json_agg",
        ARRAY,
        Overload::aggregate([Param::Any], |resolver, clauses, args| {
            gather(resolver, clauses, args, Type::Json)
        }),
    );
    add(
        "jsonb_agg",
        ARRAY,
        Overload::aggregate([Param::Any], |resolver, clauses, args| {
            gather(resolver, clauses, args, Type::Jsonb)
        }),
    );
    add(
        "json_object_agg",
        OBJECT,
        Overload::aggregate([Param::Any, Param::Any], |resolver, clauses, args| {
            gather(resolver, clauses, args, Type::Json)
        }),
    );
    add(
        "jsonb_object_agg",
        OBJECT,
        Overload::aggregate([Param::Any, Param::Any], |resolver, clauses, args| {
            gather(resolver, clauses, args, Type::Jsonb)
        }),
    );

    registry
        .internal(ENTRY)
        .add(Overload::kernel([Param::Any], Returns::From(entry_type), entries).variadic());
    for json in [Type::Json, Type::Jsonb] {
        let finisher = |kernel| {
            let params = [Param::Any, Param::Is(json.clone())];
            Overload::kernel(params, Returns::Is(json.clone()), kernel)
        };
        registry
            .internal(ARRAY_OF_VALUES)
            .add(finisher(|call| write_arrays(call, |values| Ok(values))));
        registry.internal(ARRAY_OF_ENTRIES).add(finisher(|call| {
            write_arrays(call, |entries| entries.field(0))
        }));
        registry
            .internal(OBJECT_OF_ENTRIES)
            .add(finisher(write_objects));
    }
}

fn gather(
    resolver: &Resolver,
    clauses: &AggregateCall,
    mut args: Vec<Typed>,
    result: Type,
) -> Result<Typed> {
    let finisher = match &args[..] {
        [value] if value.ty.element().is_none() => ARRAY_OF_VALUES,
        // `array_agg` would stack bare arrays, and so refuse NULLs and differing lengths.
        [_] => ARRAY_OF_ENTRIES,
        _ => OBJECT_OF_ENTRIES,
    };
    if finisher != ARRAY_OF_VALUES {
        args = vec![resolver.call(ENTRY, args)?];
    }
    let gathered = resolver.aggregate("array_agg", clauses, args)?;
    resolver.call(finisher, [gathered, Typed::null(result)?])
}

fn entry_type(args: &[Typed]) -> Result<Type> {
    let fields = args
        .iter()
        .zip(1..)
        .map(|(arg, number)| (format!("f{number}"), arg.ty.stored()));
    Ok(Type::Record(fields.collect()))
}

fn entries(call: &Call) -> Result<ArrayRef> {
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for (index, ty) in call.types.iter().enumerate() {
        fields.push(ty.field(&format!("f{}", index + 1)));
        columns.push(call.column(index)?);
    }
    Ok(Arc::new(StructArray::try_new(
        fields.into(),
        columns,
        None,
    )?))
}

fn write_arrays(call: &Call, values_of: fn(&Encoder) -> Result<&Encoder>) -> Result<ArrayRef> {
    let groups = Encoder::of_argument(call, 0)?;
    write_rows(call, |group, out| {
        if groups.is_null(group) {
            return Ok(());
        }
        let (gathered, rows) = groups.elements(group)?;
        let values = values_of(gathered)?;
        out.push('[');
        for (index, row) in rows.enumerate() {
            if index > 0 {
                out.push_str(", ");
                if values.is_nested() && !values.is_null(row) {
                    out.push_str("\n ");
                }
            }
            values.write(row, out);
        }
        out.push(']');
        Ok(())
    })
}

fn write_objects(call: &Call) -> Result<ArrayRef> {
    let groups = Encoder::of_argument(call, 0)?;
    write_rows(call, |group, out| {
        if groups.is_null(group) {
            return Ok(());
        }
        let (entries, rows) = groups.elements(group)?;
        out.push_str("{ ");
        for (index, row) in rows.enumerate() {
            if index > 0 {
                out.push_str(", ");
            }
            entries.field(0)?.write_key(row, out)?;
            entries.field(1)?.write(row, out);
        }
        out.push_str(" }");
        Ok(())
    })
}
