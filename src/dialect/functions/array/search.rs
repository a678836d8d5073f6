//! Looking for elements in arrays. The functions find a NULL like any other value, but for the
//! operators it matches nothing.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanBuilder, Int32Array, Int32Builder};
use datafusion::arrow::row::Rows;

use super::keys::{element_keys, keys_of};
use super::layout::{Arrays, ArraysBuilder, ListsBuilder, SAME_TYPE, Shape, position, reader};
use crate::dialect::registry::kernel::Int4;
use crate::dialect::registry::{Call, Overload, Param, Registry, Returns};
use crate::dialect::types::Type;
use crate::{Error, Result};

/// An array with more elements than this is searched through a hash table.
const MAX_SCANNED_ELEMENTS: usize = 16;

pub(super) fn register(registry: &mut Registry) {
    use Param::{Array, Element};
    let test = |kernel| Overload::kernel([Array, Array], Returns::Is(Type::Bool), kernel);
    registry
        .operator("@>")
        .add(test(|call| holds(call, 0, Wanted::All)));
    registry
        .operator("<@")
        .add(test(|call| holds(call, 1, Wanted::All)));
    // Either may be searched, and a constant is hashed only once.
    registry.operator("&&").add(test(|call| {
        let searched = usize::from(call.arg(1)?.len() == 1);
        holds(call, searched, Wanted::Any)
    }));

    let integer = || Returns::Is(Type::Int4);
    registry
        .function(
            "array_position",
            "The subscript of the first element that equals a value, from a given subscript on.",
        )
        .add(
            Overload::kernel(
                [Array, Element, Type::Int4.into()],
                integer(),
                first_position,
            )
            .with_defaults(&["1"]),
        );
    let integers = Returns::Is(Type::array(Type::Int4));
    registry
        .function(
            "array_positions",
            "The subscripts of all elements that equal a value.",
        )
        .add(Overload::kernel([Array, Element], integers, all_positions));
    registry
        .function(
            "array_remove",
            "An array without any element that equals a value.",
        )
        .add(Overload::kernel([Array, Element], SAME_TYPE, remove));
    registry
        .function(
            "array_replace",
            "An array with every element that equals a value replaced.",
        )
        .add(Overload::kernel(
            [Array, Element, Element],
            SAME_TYPE,
            replace,
        ));
    registry.function("width_bucket", "").add(Overload::kernel(
        [Element, Array],
        integer(),
        width_bucket,
    ));
}

/// How many of the other array's elements must be found.
#[derive(Clone, Copy)]
enum Wanted {
    All,
    Any,
}

/// Whether the argument at `searched` holds the elements of the other argument.
fn holds(call: &Call, searched: usize, wanted: Wanted) -> Result<ArrayRef> {
    let haystacks = Arrays::of(call, searched)?;
    let needles = Arrays::of(call, 1 - searched)?;
    let haystack_keys = element_keys(call, &haystacks)?;
    let needle_keys = element_keys(call, &needles)?;
    let mut results = BooleanBuilder::with_capacity(call.rows);
    let mut table = HashSet::new();
    for row in 0..call.rows {
        let (Some(haystack), Some(mut sought)) = (haystacks.get(row), needles.get(row)) else {
            results.append_null();
            continue;
        };
        let keys = haystack.range.map(|index| haystack_keys.row(index).data());
        let is_hashed = keys.len() > MAX_SCANNED_ELEMENTS;
        if is_hashed && (table.is_empty() || !haystacks.is_constant()) {
            table = keys.clone().collect();
        }
        let is_found = |index: usize| {
            let key = needle_keys.row(index).data();
            if needles.elements.is_null(index) {
                false
            } else if is_hashed {
                table.contains(key)
            } else {
                keys.clone().any(|own| own == key)
            }
        };
        results.append_value(match wanted {
            Wanted::All => sought.range.all(is_found),
            Wanted::Any => sought.range.any(is_found),
        });
    }
    Ok(Arc::new(results.finish()))
}

/// An array and a value to look for in it, for each row.
struct Search<'a> {
    arrays: Arrays<'a>,
    values: &'a ArrayRef,
    element_keys: Rows,
    value_keys: Rows,
}

impl<'a> Search<'a> {
    /// `array` and `value` are the positions of the two arguments.
    fn try_new(call: &'a Call, array: usize, value: usize) -> Result<Self> {
        let arrays = Arrays::of(call, array)?;
        let values = call.arg(value)?;
        Ok(Self {
            element_keys: element_keys(call, &arrays)?,
            value_keys: keys_of(call.registry, values, call.type_of(value)?)?,
            arrays,
            values,
        })
    }

    fn value_key(&self, row: usize) -> &[u8] {
        self.value_keys.row(position(self.values, row)).data()
    }

    /// Whether the element at `index` equals the value of `row`.
    fn matches(&self, index: usize, row: usize) -> bool {
        self.element_keys.row(index).data() == self.value_key(row)
    }
}

fn first_position(call: &Call) -> Result<ArrayRef> {
    let search = Search::try_new(call, 0, 1)?;
    let starts = reader::<Int4>(call, 2)?;
    let mut positions = Int32Builder::with_capacity(call.rows);
    for row in 0..call.rows {
        let range = search.arrays.get_or_empty(row).flat("array_position")?;
        if range.is_empty() {
            positions.append_null();
            continue;
        }
        let start = starts.get(row).ok_or_else(|| {
            Error::invalid("the subscript at which array_position starts is NULL")
                .with_help("write coalesce(start, 1)")
        })?;
        let found = (1..)
            .zip(range)
            .find(|(subscript, index)| *subscript >= start && search.matches(*index, row));
        positions.append_option(found.map(|(subscript, _)| subscript));
    }
    Ok(Arc::new(positions.finish()))
}

fn all_positions(call: &Call) -> Result<ArrayRef> {
    let search = Search::try_new(call, 0, 1)?;
    let mut lists = ListsBuilder::new(call);
    let mut subscripts = Vec::new();
    for row in 0..call.rows {
        let Some(array) = search.arrays.get(row) else {
            lists.push_null();
            continue;
        };
        let before = subscripts.len();
        for (subscript, index) in (1..).zip(array.flat("array_positions")?) {
            if search.matches(index, row) {
                subscripts.push(subscript);
            }
        }
        lists.push(Shape::try_new([subscripts.len() - before])?)?;
    }
    lists.finish(Arc::new(Int32Array::from(subscripts)))
}

fn remove(call: &Call) -> Result<ArrayRef> {
    let search = Search::try_new(call, 0, 1)?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        let Some(array) = search.arrays.get(row) else {
            result.push_null();
            continue;
        };
        let kept = array
            .flat("array_remove")?
            .filter(|index| !search.matches(*index, row));
        result.start(Shape::try_new([kept.clone().count()])?)?;
        result.pick(0, kept);
    }
    result.finish(&[&search.arrays.elements])
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let search = Search::try_new(call, 0, 1)?;
    let replacements = call.arg(2)?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        let Some(array) = search.arrays.get(row) else {
            result.push_null();
            continue;
        };
        result.start(array.shape)?;
        for index in array.range {
            if search.matches(index, row) {
                result.pick(1, [position(replacements, row)]);
            } else {
                result.pick(0, [index]);
            }
        }
    }
    result.finish(&[&search.arrays.elements, replacements])
}

/// How many of the sorted thresholds are at most the value.
fn width_bucket(call: &Call) -> Result<ArrayRef> {
    let search = Search::try_new(call, 1, 0)?;
    let elements = &search.arrays.elements;
    let mut buckets = Int32Builder::with_capacity(call.rows);
    for row in 0..call.rows {
        let has_value = search.values.is_valid(position(search.values, row));
        let Some(thresholds) = search.arrays.get(row).filter(|_| has_value) else {
            buckets.append_null();
            continue;
        };
        let range = thresholds.flat("width_bucket")?;
        if elements.null_count() > 0 && range.clone().any(|index| elements.is_null(index)) {
            return Err(Error::invalid("a threshold of width_bucket is NULL")
                .with_help("leave it out with array_remove(thresholds, NULL)"));
        }
        let mut low = 0;
        let mut high = range.len();
        while low < high {
            let middle = low.midpoint(high);
            if search.value_key(row) < search.element_keys.row(range.start + middle).data() {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        buckets.append_value(low as i32);
    }
    Ok(Arc::new(buckets.finish()))
}
