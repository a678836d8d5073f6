//! [`scalar!`], which makes a vectorised overload from the code for one row.
//!
//! Its parameters are written with the markers of this module. Each marker stands for a SQL type,
//! and says which Rust type the code gets or must give.
//!
//! | Marker | An argument is | A result is |
//! |---|---|---|
//! | `Bool`, `Int2`, `Int4`, `Int8`, `Float4`, `Float8` | the Rust number | the same |
//! | `Date`; `Time`, `Timestamp`, `Timestamptz`; `Decimal` | `i32`; `i64`; `i128` | the same |
//! | `Interval` | `IntervalMonthDayNano` | the same |
//! | `Text`, `Varchar`, `Char`, `Uuid`, `Json`, `Jsonb`, `Numeric` | `&str` | any `AsRef<str>` |
//! | `Bytea` | `&[u8]` | any `AsRef<[u8]>` |
//! | `ArrayOf<T>` | `Vec<Option<T>>` | any `IntoIterator` of `Option<T>` |
//! | `Option<T>` | `None` for NULL | the same |
//!
//! A NULL in any argument that is not an `Option` makes the result NULL.

use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BinaryViewArray, BinaryViewBuilder, BooleanArray, BooleanBuilder, ListArray,
    NullBufferBuilder, PrimitiveArray, PrimitiveBuilder, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};

use crate::dialect::types::Type;
use crate::{Error, Result};

/// Makes an [`Overload`](super::Overload) from what looks like a closure over one row:
///
/// ```text
/// scalar!(|text: Text, prefix: Text| -> Bool { text.starts_with(prefix) })
/// ```
///
/// The body may use `?`, but not `return`. State for a whole batch, such as a cache of patterns,
/// comes first, and is made from the [`Call`](super::Call):
///
/// ```text
/// scalar!(zones = |_| ZoneCache::default(), |zone: Text| -> Int4 { zones.get(zone)?.offset() })
/// ```
macro_rules! scalar {
    (|$($arg:ident: $marker:ty),+ $(,)?| -> $result:ty $body:block) => {
        $crate::dialect::registry::scalar!(_state = |_| (), |$($arg: $marker),+| -> $result $body)
    };
    (
        $state:ident = |$call:pat_param| $start:expr,
        |$($arg:ident: $marker:ty),+ $(,)?| -> $result:ty $body:block $(,)?
    ) => {{
        use $crate::dialect::registry::kernel::{Argument, Marker, Output, Push, Reader};
        $crate::dialect::registry::Overload::kernel(
            [$(<$marker as Marker>::sql_type()),+],
            $crate::dialect::registry::Returns::Is(<$result as Marker>::sql_type()),
            |call| {
                #[allow(unused_mut, clippy::let_unit_value)]
                let mut $state = {
                    let $call = call;
                    $start
                };
                let mut arrays = call.args.iter();
                $(let $arg = Reader::<$marker>::try_new(arrays.next())?;)+
                let mut out = <$result as Output>::builder(call.result, call.rows);
                for row in 0..call.rows {
                    $(let Some($arg) = <$marker as Argument>::read(&$arg.array, row & $arg.mask)
                    else {
                        <$result as Output>::push_null(&mut out);
                        continue;
                    };)+
                    let value = $body;
                    <$result as Push<_>>::push(&mut out, value)?;
                }
                <$result as Output>::finish(out)
            },
        )
    }};
}
pub(crate) use scalar;

/// Stands for a SQL type in [`scalar!`].
pub(crate) trait Marker {
    fn sql_type() -> Type;
}

/// A marker whose values can be read from an array.
pub(crate) trait Argument: Marker {
    type Array<'a>;
    type Value<'a>;

    fn downcast(array: &ArrayRef) -> Result<Self::Array<'_>>;

    /// The value in `row`, or `None` if the result is to be NULL.
    fn read<'a>(array: &Self::Array<'a>, row: usize) -> Option<Self::Value<'a>>;
}

/// A marker whose values can be built into an array.
pub(crate) trait Output: Marker {
    type Builder;

    fn builder(ty: &Type, rows: usize) -> Self::Builder;
    fn push_null(builder: &mut Self::Builder);
    fn finish(builder: Self::Builder) -> Result<ArrayRef>;
}

/// A marker whose array can be given a `Value`.
pub(crate) trait Push<Value>: Output {
    fn push(builder: &mut Self::Builder, value: Value) -> Result<()>;
}

/// One argument of a kernel.
pub(crate) struct Reader<'a, T: Argument> {
    pub(crate) array: T::Array<'a>,
    /// Turns a row's number into 0 if one value stands for all rows, and else leaves it.
    pub(crate) mask: usize,
}

impl<'a, T: Argument> Reader<'a, T> {
    pub(crate) fn try_new(array: Option<&'a ArrayRef>) -> Result<Self> {
        let array = array.ok_or_else(|| Error::internal("a kernel lacks an argument"))?;
        Ok(Self {
            array: T::downcast(array)?,
            mask: if array.len() == 1 { 0 } else { usize::MAX },
        })
    }

    /// The value in `row`, or `None` for NULL.
    pub(crate) fn get(&self, row: usize) -> Option<T::Value<'a>> {
        T::read(&self.array, row & self.mask)
    }
}

/// `array` as the kind of array that its SQL type promises.
pub(crate) fn downcast<T: 'static>(array: &ArrayRef) -> Result<&T> {
    array
        .as_any()
        .downcast_ref()
        .ok_or_else(|| Error::internal(format!("a kernel was given {}", array.data_type())))
}

/// Declares the marker `$name`, whose arguments are `$value`s out of an `$array`.
macro_rules! marker {
    ($name:ident, $sql_type:expr, $array:ty, $value:ty) => {
        pub(crate) struct $name;

        impl Marker for $name {
            fn sql_type() -> Type {
                $sql_type
            }
        }

        impl Argument for $name {
            type Array<'a> = &'a $array;
            type Value<'a> = $value;

            fn downcast(array: &ArrayRef) -> Result<Self::Array<'_>> {
                downcast(array)
            }

            #[inline]
            fn read<'a>(array: &Self::Array<'a>, row: usize) -> Option<Self::Value<'a>> {
                array.is_valid(row).then(|| array.value(row))
            }
        }
    };
}

/// Has the results of the marker `$name` built by a `$builder`.
macro_rules! output {
    ($name:ident, $builder:ty, |$ty:pat_param, $rows:ident| $start:expr) => {
        impl Output for $name {
            type Builder = $builder;

            fn builder($ty: &Type, $rows: usize) -> Self::Builder {
                $start
            }

            #[inline]
            fn push_null(builder: &mut Self::Builder) {
                builder.append_null();
            }

            fn finish(mut builder: Self::Builder) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    };
}

type Native<T> = <T as ArrowPrimitiveType>::Native;

macro_rules! primitive_marker {
    ($name:ident, $arrow:ty) => {
        primitive_marker!($name, $arrow, Type::$name);
    };
    ($name:ident, $arrow:ty, $sql_type:expr) => {
        marker!($name, $sql_type, PrimitiveArray<$arrow>, Native<$arrow>);
        output!($name, PrimitiveBuilder<$arrow>, |ty, rows| {
            PrimitiveBuilder::with_capacity(rows).with_data_type(ty.data_type())
        });

        impl Push<Native<$arrow>> for $name {
            #[inline]
            fn push(builder: &mut Self::Builder, value: Native<$arrow>) -> Result<()> {
                builder.append_value(value);
                Ok(())
            }
        }
    };
}

macro_rules! text_marker {
    ($($name:ident),+) => {
        $(text_marker!($name: Type::$name);)+
    };
    ($name:ident: $sql_type:expr) => {
        marker!($name, $sql_type, StringViewArray, &'a str);
        output!($name, StringViewBuilder, |_, rows| StringViewBuilder::with_capacity(rows));

        impl<Value: AsRef<str>> Push<Value> for $name {
            #[inline]
            fn push(builder: &mut Self::Builder, value: Value) -> Result<()> {
                Ok(builder.try_append_value(value.as_ref())?)
            }
        }
    };
}

primitive_marker!(Int2, Int16Type);
primitive_marker!(Int4, Int32Type);
primitive_marker!(Int8, Int64Type);
primitive_marker!(Float4, Float32Type);
primitive_marker!(Float8, Float64Type);
primitive_marker!(Date, Date32Type);
primitive_marker!(Time, Time64MicrosecondType);
primitive_marker!(Timestamp, TimestampMicrosecondType);
primitive_marker!(Timestamptz, TimestampMicrosecondType);
primitive_marker!(Interval, IntervalMonthDayNanoType);
// The precision and the scale are those of the call's own types.
primitive_marker!(Decimal, Decimal128Type, Type::decimal(38, 0));
text_marker!(Text, Varchar, Char, Uuid, Json, Jsonb, Numeric);
text_marker!(Server: Type::Server(Arc::default()));

marker!(Bool, Type::Bool, BooleanArray, bool);
output!(Bool, BooleanBuilder, |_, rows| {
    BooleanBuilder::with_capacity(rows)
});

impl Push<bool> for Bool {
    #[inline]
    fn push(builder: &mut Self::Builder, value: bool) -> Result<()> {
        builder.append_value(value);
        Ok(())
    }
}

marker!(Bytea, Type::Bytea, BinaryViewArray, &'a [u8]);
output!(Bytea, BinaryViewBuilder, |_, rows| {
    BinaryViewBuilder::with_capacity(rows)
});

impl<Value: AsRef<[u8]>> Push<Value> for Bytea {
    #[inline]
    fn push(builder: &mut Self::Builder, value: Value) -> Result<()> {
        Ok(builder.try_append_value(value.as_ref())?)
    }
}

impl<T: Marker> Marker for Option<T> {
    fn sql_type() -> Type {
        T::sql_type()
    }
}

impl<T: Argument> Argument for Option<T> {
    type Array<'a> = T::Array<'a>;
    type Value<'a> = Option<T::Value<'a>>;

    fn downcast(array: &ArrayRef) -> Result<Self::Array<'_>> {
        T::downcast(array)
    }

    #[inline]
    fn read<'a>(array: &Self::Array<'a>, row: usize) -> Option<Self::Value<'a>> {
        Some(T::read(array, row))
    }
}

impl<T: Output> Output for Option<T> {
    type Builder = T::Builder;

    fn builder(ty: &Type, rows: usize) -> Self::Builder {
        T::builder(ty, rows)
    }

    #[inline]
    fn push_null(builder: &mut Self::Builder) {
        T::push_null(builder);
    }

    fn finish(builder: Self::Builder) -> Result<ArrayRef> {
        T::finish(builder)
    }
}

impl<Value, T: Push<Value>> Push<Option<Value>> for Option<T> {
    #[inline]
    fn push(builder: &mut Self::Builder, value: Option<Value>) -> Result<()> {
        match value {
            Some(value) => T::push(builder, value)?,
            None => T::push_null(builder),
        }
        Ok(())
    }
}

/// An array of one dimension, whose elements are `T`.
pub(crate) struct ArrayOf<T>(PhantomData<T>);

impl<T: Marker> Marker for ArrayOf<T> {
    fn sql_type() -> Type {
        Type::array(T::sql_type())
    }
}

impl<T: Argument> Argument for ArrayOf<T> {
    type Array<'a> = (&'a ListArray, T::Array<'a>);
    type Value<'a> = Vec<Option<T::Value<'a>>>;

    fn downcast(array: &ArrayRef) -> Result<Self::Array<'_>> {
        let lists: &ListArray = downcast(array)?;
        Ok((lists, T::downcast(lists.values())?))
    }

    fn read<'a>((lists, elements): &Self::Array<'a>, row: usize) -> Option<Self::Value<'a>> {
        let offsets = lists.value_offsets();
        let range = offsets[row] as usize..offsets[row + 1] as usize;
        lists
            .is_valid(row)
            .then(|| range.map(|index| T::read(elements, index)).collect())
    }
}

/// Builds the result of a kernel that gives an [`ArrayOf`].
pub(crate) struct ListBuilder<T: Output> {
    element_type: Type,
    elements: T::Builder,
    /// Where each list starts among the elements, and where the last one ends.
    offsets: Vec<i32>,
    count: i32,
    nulls: NullBufferBuilder,
}

impl<T: Output> Output for ArrayOf<T> {
    type Builder = ListBuilder<T>;

    fn builder(ty: &Type, rows: usize) -> Self::Builder {
        let element_type = ty.element().cloned().unwrap_or_else(T::sql_type);
        ListBuilder {
            elements: T::builder(&element_type, rows),
            element_type,
            offsets: vec![0],
            count: 0,
            nulls: NullBufferBuilder::new(rows),
        }
    }

    fn push_null(builder: &mut Self::Builder) {
        builder.offsets.push(builder.count);
        builder.nulls.append_null();
    }

    fn finish(mut builder: Self::Builder) -> Result<ArrayRef> {
        Ok(Arc::new(ListArray::try_new(
            builder.element_type.element_field(),
            OffsetBuffer::new(builder.offsets.into()),
            T::finish(builder.elements)?,
            builder.nulls.finish(),
        )?))
    }
}

impl<Value, T, Values> Push<Values> for ArrayOf<T>
where
    T: Push<Value>,
    Values: IntoIterator<Item = Option<Value>>,
{
    fn push(builder: &mut Self::Builder, values: Values) -> Result<()> {
        for value in values {
            <Option<T>>::push(&mut builder.elements, value)?;
            builder.count = builder
                .count
                .checked_add(1)
                .ok_or_else(|| Error::invalid("a batch of arrays has too many elements"))?;
        }
        builder.offsets.push(builder.count);
        builder.nulls.append_non_null();
        Ok(())
    }
}
