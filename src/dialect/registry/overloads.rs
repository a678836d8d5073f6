//! Which overload fits a call's arguments best. The steps are those of PostgreSQL's manual, in the
//! chapter on type conversion.

use super::coercion::{
    Category, Freedom, can_coerce, category, common_type, is_preferred, is_same,
};
use super::function::{Function, Overload, Param};
use crate::dialect::types::Type;

/// An overload that can take a call.
pub(super) struct Candidate<'a> {
    /// Its position among the function's overloads.
    pub(super) index: usize,
    pub(super) overload: &'a Overload,
    /// For each argument, the position of its parameter.
    pub(super) positions: Vec<usize>,
}

impl Candidate<'_> {
    /// The parameter of each argument.
    fn params(&self) -> impl Iterator<Item = &Param> {
        self.positions
            .iter()
            .map(|position| &self.overload.params[*position])
    }

    fn param(&self, argument: usize) -> &Param {
        &self.overload.params[self.positions[argument]]
    }
}

/// The overload of `function` for arguments of `types`, the last of which have `names`.
pub(super) fn choose<'a>(
    function: &'a Function,
    types: &[Type],
    names: &[String],
) -> Option<Candidate<'a>> {
    let rounds = [
        (Freedom::Implicit, false),
        (Freedom::Implicit, true),
        (Freedom::Lenient, true),
    ];
    // `code + 1` must not read the text as a date.
    let adds_to_text = matches!(function.name, "+" | "-")
        && types.iter().any(Type::is_string)
        && types.iter().any(Type::is_number);
    let is_allowed =
        |(freedom, _): &(Freedom, bool)| *freedom == Freedom::Implicit || !adds_to_text;
    rounds
        .into_iter()
        .filter(is_allowed)
        .find_map(|(freedom, takes_extensions)| {
            let mut candidates = Vec::new();
            for (index, overload) in function.overloads.iter().enumerate() {
                if (takes_extensions || !overload.is_extension)
                    && let Some(positions) = positions(overload, types.len(), names)
                {
                    let candidate = Candidate {
                        index,
                        overload,
                        positions,
                    };
                    if accepts(&candidate, types, freedom) {
                        candidates.push(candidate);
                    }
                }
            }
            best(candidates, types, function.is_operator())
        })
}

/// The position of the parameter for each of `count` arguments, if `overload` takes that many with
/// those `names`.
fn positions(overload: &Overload, count: usize, names: &[String]) -> Option<Vec<usize>> {
    let params = overload.params.len();
    if count > params && !overload.is_variadic {
        return None;
    }
    let mut positions: Vec<usize> = (0..count - names.len())
        .map(|position| position.min(params - 1))
        .collect();
    for name in names {
        let position = overload.names.iter().position(|own| own == name)?;
        if positions.contains(&position) {
            return None;
        }
        positions.push(position);
    }
    let required = params - overload.defaults.len();
    (0..required)
        .all(|position| positions.contains(&position))
        .then_some(positions)
}

fn accepts(candidate: &Candidate, types: &[Type], freedom: Freedom) -> bool {
    let mut element = Type::Unknown;
    candidate.params().zip(types).all(|(param, ty)| {
        let own_element = match (param, ty) {
            (Param::Is(Type::Decimal { .. }), ty) => return matches!(ty, Type::Decimal { .. }),
            (Param::Is(wanted), ty) => return can_coerce(ty, wanted, freedom),
            (Param::Any | Param::Written, _) | (Param::Array, Type::Unknown) => return true,
            (Param::NonArray, ty) => return ty.element().is_none(),
            (Param::Record, ty) => return matches!(ty, Type::Record(_)),
            (Param::Array, Type::Array(own)) => own.innermost(),
            (Param::Array, _) => return false,
            (Param::Element, own) => own,
        };
        common_type(&element, own_element, false)
            .map(|common| element = common)
            .is_some()
    })
}

fn best<'a>(
    mut candidates: Vec<Candidate<'a>>,
    types: &[Type],
    is_operator: bool,
) -> Option<Candidate<'a>> {
    // Beside an operand of a known type, a quoted literal is first taken to have the same.
    if is_operator && let [Type::Unknown, known] | [known, Type::Unknown] = types {
        prefer(&mut candidates, |candidate| {
            candidate.params().all(|param| is_exact(param, known))
        });
    }
    // Of lenient candidates, the one that needs the least leniency.
    keep_most(&mut candidates, types, |param, ty| match param {
        Param::Is(wanted) => can_coerce(ty, wanted, Freedom::Implicit),
        _ => true,
    });
    keep_most(&mut candidates, types, is_exact);
    keep_most(&mut candidates, types, |param, ty| {
        let is_preferred_of_category = matches!(param, Param::Is(wanted)
            if is_preferred(wanted) && category(wanted) == category(ty));
        is_exact(param, ty) || is_preferred_of_category
    });
    for (argument, ty) in types.iter().enumerate() {
        if *ty == Type::Unknown {
            settle_unknown(&mut candidates, argument);
        }
    }
    candidates.into_iter().next()
}

fn is_exact(param: &Param, ty: &Type) -> bool {
    match param {
        // Only a value that is held wide chooses an overload that takes it so.
        Param::Is(Type::WideInt4) => *ty == Type::WideInt4,
        Param::Is(wanted) => is_same(ty, wanted),
        _ => false,
    }
}

/// Narrows `candidates` by their parameters for a quoted literal, which would rather be a string.
fn settle_unknown(candidates: &mut Vec<Candidate>, argument: usize) {
    let wanted = |candidate: &Candidate, test: fn(&Type) -> bool| match candidate.param(argument) {
        Param::Is(ty) => test(ty),
        _ => false,
    };
    prefer(candidates, |candidate| {
        wanted(candidate, |ty| category(ty) == Category::String)
    });
    prefer(candidates, |candidate| wanted(candidate, is_preferred));
}

/// Keeps the candidates that pass `test`, if there are any.
fn prefer(candidates: &mut Vec<Candidate>, test: impl Fn(&Candidate) -> bool) {
    if candidates.iter().any(&test) {
        candidates.retain(test);
    }
}

/// Keeps the candidates for which the most arguments pass `test`.
fn keep_most(candidates: &mut Vec<Candidate>, types: &[Type], test: fn(&Param, &Type) -> bool) {
    let score = |candidate: &Candidate| {
        let pairs = candidate.params().zip(types);
        pairs.filter(|(param, ty)| test(param, ty)).count()
    };
    let most = candidates.iter().map(score).max();
    candidates.retain(|candidate| Some(score(candidate)) == most);
}
