//! One column in the server's binary form, and the copying of it into rows.

use datafusion::arrow::array::{Array, BinaryViewArray};
use datafusion::arrow::buffer::NullBuffer;

use crate::value::ValueError;

/// The rows whose values do not fit, and why.
pub(super) type Misfits = Vec<(usize, ValueError)>;

/// One column in the server's binary form, without the length before each value.
pub(super) struct Wire {
    values: Values,
    /// `None` if no value is NULL.
    nulls: Option<NullBuffer>,
}

/// How a column's bytes are held. A NULL has a slot too, whose content is ignored.
enum Values {
    /// The width, and the values end to end.
    Fixed(usize, Vec<u8>),
    /// Where each value starts (and the last one ends), and the values end to end.
    Packed(Vec<usize>, Vec<u8>),
    /// Bytes that go out as they are.
    Views(BinaryViewArray),
}

fn nulls_of(array: &dyn Array) -> Option<NullBuffer> {
    array.logical_nulls().filter(|nulls| nulls.null_count() > 0)
}

fn is_null(nulls: Option<&NullBuffer>, row: usize) -> bool {
    nulls.is_some_and(|nulls| nulls.is_null(row))
}

impl Wire {
    /// A column of `rows` NULLs.
    pub(super) fn nulls(rows: usize) -> Self {
        Self {
            values: Values::Fixed(1, vec![0; rows]),
            nulls: Some(NullBuffer::new_null(rows)),
        }
    }

    /// A column of values of `N` bytes. `convert` is given every slot of `array`, and what it makes
    /// of NULL ones is ignored.
    #[inline]
    pub(super) fn fixed<T, const N: usize>(
        array: &dyn Array,
        slots: impl Iterator<Item = T>,
        misfits: &mut Misfits,
        convert: impl Fn(T) -> Result<[u8; N], ValueError>,
    ) -> Self {
        let nulls = nulls_of(array);
        let values: Vec<[u8; N]> = slots
            .enumerate()
            .map(|(row, slot)| {
                convert(slot).unwrap_or_else(|misfit| {
                    if !is_null(nulls.as_ref(), row) {
                        misfits.push((row, misfit));
                    }
                    [0; N]
                })
            })
            .collect();
        Self {
            values: Values::Fixed(N, values.into_flattened()),
            nulls,
        }
    }

    /// A column of values of any length. `append` writes that of each row that is not NULL.
    #[inline]
    pub(super) fn packed(
        array: &dyn Array,
        misfits: &mut Misfits,
        mut append: impl FnMut(usize, &mut Vec<u8>) -> Result<(), ValueError>,
    ) -> Self {
        let nulls = nulls_of(array);
        let mut starts = Vec::with_capacity(array.len() + 1);
        let mut bytes = Vec::with_capacity(array.len() * 16);
        starts.push(0);
        for row in 0..array.len() {
            if !is_null(nulls.as_ref(), row)
                && let Err(misfit) = append(row, &mut bytes)
            {
                misfits.push((row, misfit));
            }
            starts.push(bytes.len());
        }
        Self {
            values: Values::Packed(starts, bytes),
            nulls,
        }
    }

    /// A column whose bytes go out as they are. `check` is given each value that is not NULL.
    #[inline]
    pub(super) fn views(
        array: BinaryViewArray,
        misfits: &mut Misfits,
        check: impl Fn(&[u8]) -> Result<(), ValueError>,
    ) -> Self {
        misfits.extend(
            array
                .iter()
                .enumerate()
                .filter_map(|(row, value)| Some((row, check(value?).err()?))),
        );
        Self::checked_views(array)
    }

    /// Like [`Self::views`], for values that are known to fit.
    pub(super) fn checked_views(array: BinaryViewArray) -> Self {
        Self {
            nulls: nulls_of(&array),
            values: Values::Views(array),
        }
    }

    /// The indexes of the rows that are NULL.
    pub(super) fn null_rows(&self) -> impl Iterator<Item = usize> {
        self.nulls
            .iter()
            .flat_map(|nulls| nulls.iter().enumerate())
            .filter(|(_, is_valid)| !is_valid)
            .map(|(row, _)| row)
    }

    /// The bytes of `row`; `None` if it is NULL.
    pub(super) fn value(&self, row: usize) -> Option<&[u8]> {
        (!is_null(self.nulls.as_ref(), row)).then(|| match &self.values {
            Values::Fixed(width, bytes) => &bytes[row * width..][..*width],
            Values::Packed(starts, bytes) => &bytes[starts[row]..starts[row + 1]],
            Values::Views(views) => views.value(row),
        })
    }

    /// Adds each value's size, with its length word, to its row's.
    pub(super) fn add_sizes(&self, rows: &mut [usize]) {
        match (&self.values, &self.nulls) {
            (_, Some(_)) => {
                for (row, size) in rows.iter_mut().enumerate() {
                    *size += 4 + self.value(row).map_or(0, <[u8]>::len);
                }
            }
            (Values::Fixed(width, _), _) => {
                for size in rows {
                    *size += 4 + width;
                }
            }
            (Values::Packed(starts, _), _) => {
                for (size, bounds) in rows.iter_mut().zip(starts.windows(2)) {
                    *size += 4 + bounds[1] - bounds[0];
                }
            }
            (Values::Views(views), _) => {
                for (size, length) in rows.iter_mut().zip(views.lengths()) {
                    *size += 4 + length as usize;
                }
            }
        }
    }

    /// Writes the values from row `first` on, each at its row's cursor, and moves the cursors past
    /// them.
    pub(super) fn scatter(&self, first: usize, cursors: &mut [usize], out: &mut [u8]) {
        match &self.values {
            Values::Fixed(4, bytes) => self.scatter_each(
                first,
                cursors,
                out,
                bytes.as_chunks::<4>().0[first..].iter(),
            ),
            Values::Fixed(8, bytes) => self.scatter_each(
                first,
                cursors,
                out,
                bytes.as_chunks::<8>().0[first..].iter(),
            ),
            Values::Fixed(width, bytes) => self.scatter_each(
                first,
                cursors,
                out,
                bytes[first * width..].chunks_exact(*width),
            ),
            Values::Packed(starts, bytes) => self.scatter_each(
                first,
                cursors,
                out,
                starts[first..]
                    .windows(2)
                    .map(|bounds| &bytes[bounds[0]..bounds[1]]),
            ),
            Values::Views(views) => self.scatter_each(
                first,
                cursors,
                out,
                (first..views.len()).map(|row| views.value(row)),
            ),
        }
    }

    /// The loop of [`Self::scatter`]. It is generic, so that a value of fixed width is copied by
    /// one instruction.
    #[inline]
    fn scatter_each(
        &self,
        first: usize,
        cursors: &mut [usize],
        out: &mut [u8],
        values: impl Iterator<Item = impl AsRef<[u8]>>,
    ) {
        for (index, (cursor, value)) in cursors.iter_mut().zip(values).enumerate() {
            if is_null(self.nulls.as_ref(), first + index) {
                out[*cursor..*cursor + 4].copy_from_slice(&(-1_i32).to_be_bytes());
                *cursor += 4;
            } else {
                let value = value.as_ref();
                let (length, rest) = out[*cursor..*cursor + 4 + value.len()].split_at_mut(4);
                length.copy_from_slice(&(value.len() as u32).to_be_bytes());
                rest.copy_from_slice(value);
                *cursor += 4 + value.len();
            }
        }
    }
}
