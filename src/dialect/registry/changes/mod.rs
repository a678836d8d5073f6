//! Telling the computations that give what they gave in pramen's first version from the others.
//!
//! Users store ids and model answers that were made from the results. To follow such a value back,
//! a query is bound once more with [`Tracing::Marks`], which puts a [`MarkFunc`] around each
//! computation. That plan is only read, and never run.
//!
//! | Module | Owns |
//! |---|---|
//! | [`allowed`] | the allow list, which gives each computation a [`verdict`] |
//! | [`kinds`], [`finding`] | the changes, and what users are told of them |
//! | [`mark`] | a verdict in a plan |
//! | [`check`] | comparing each result with the old one, where only rare ones differ |

mod allowed;
mod check;
mod finding;
mod kinds;
mod mark;
mod verdict;

use std::cell::RefCell;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{Expr, ScalarUDF};
use datafusion::sql::sqlparser::tokenizer::Location;

use self::check::{CAST, CAST_TO_LENGTH, CHECKED, TO_MICROS, WatchFunc, change_in, shown_call};
pub(crate) use self::check::{JSONB_PATH, is_checked_cast};
use self::finding::{ACCEPT_CHANGE, Effect};
pub(crate) use self::finding::{Evidence, Finding, Witness};
pub(crate) use self::kinds::Change;
pub(crate) use self::mark::MarkFunc;
use self::verdict::{Operand, Verdict};
pub(crate) use self::verdict::{Operation, without_constant_mark};
use super::{KernelFunc, Overload, Param, Registry, Resolver, Returns};
use crate::Result;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// What a [`Resolver`] does about changed computations.
#[derive(Debug, Clone, Default)]
pub(crate) enum Tracing {
    #[default]
    Off,
    /// It marks them, and lists those whose results could be checked, each with its place.
    Marks(RefCell<Vec<Checkable>>),
    /// It checks the results of those at these places.
    Checks {
        places: Vec<Place>,
        checkable: Vec<Checkable>,
    },
}

/// A computation whose results could be compared with the first version's.
#[derive(Debug, Clone)]
pub(crate) struct Checkable {
    location: Option<Location>,
    expr: Expr,
    /// The computation as messages show it, which tells it from others at its location.
    shown: String,
    /// The name of its check.
    check: String,
}

/// Where computations are whose results are compared with the first version's.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub(crate) location: Option<Location>,
    /// Who is told of a changed result. With none, that is an error.
    pub(crate) witness: Option<Witness>,
}

impl Tracing {
    /// The tracing that checks at `places`, after this one has marked. It checks at their repeats
    /// too, because an expression in `GROUP BY` must stay equal to those.
    pub(crate) fn into_checks(self, mut places: Vec<Place>) -> Self {
        let Self::Marks(checkable) = self else {
            return self;
        };
        let checkable = checkable.into_inner();
        for place in places.clone() {
            for own in checkable
                .iter()
                .filter(|own| own.location == place.location)
            {
                for repeat in checkable.iter().filter(|other| other.expr == own.expr) {
                    places.push(Place {
                        location: repeat.location,
                        witness: place.witness.clone(),
                    });
                }
            }
        }
        Self::Checks { places, checkable }
    }

    /// The check that was chosen for the computation `shown` at `location`. That choice may rest on
    /// the marks of its operands, which a plan with checks lacks.
    fn chosen_check(&self, location: Option<Location>, shown: &str) -> Option<String> {
        let Self::Checks { checkable, .. } = self else {
            return None;
        };
        let is_it = |own: &&Checkable| own.location == location && own.shown == shown;
        checkable.iter().find(is_it).map(|own| own.check.clone())
    }
}

impl Resolver {
    pub(crate) fn is_tracing(&self) -> bool {
        !matches!(self.tracing, Tracing::Off)
    }

    /// `result`, which `operation` has made of `operands`, with its mark or its check.
    pub(crate) fn traced(
        &self,
        operation: &Operation,
        operands: &[Typed],
        result: Typed,
    ) -> Result<Typed> {
        if !self.is_tracing() {
            return Ok(result);
        }
        let judged: Vec<Operand> = operands.iter().map(Operand::new).collect();
        let mut verdict = allowed::judge(operation, &judged, &result.ty);
        let mut values: Vec<Typed> = judged.iter().map(|own| own.value.clone()).collect();
        let types: Vec<Type> = values.iter().map(|value| value.ty.clone()).collect();
        let (shown, checked_type) = match operation {
            Operation::Call(name) => (shown_call(name, &types, &result.ty), result.ty.clone()),
            Operation::Cast { to, .. } => (shown_call(CAST, &types, to), to.clone()),
            Operation::Other(name) => ((*name).to_owned(), result.ty.clone()),
            _ => (shown_mixture(&types), result.ty.clone()),
        };
        let chosen = self.tracing.chosen_check(self.location.get(), &shown);
        verdict.check = chosen.or(verdict.check);
        if let Operation::Cast {
            length: Some(length),
            ..
        } = operation
            && verdict.check.as_deref() == Some(CAST_TO_LENGTH)
        {
            values.push(Typed::int4((*length).try_into().unwrap_or(i32::MAX)));
        }
        // A constant is handed to its computation without its mark, which is therefore kept here.
        let constants = judged.iter().zip(operands).filter(|(operand, marked)| {
            let is_exact = verdict.has_exact_literals && operand.is_float_literal();
            operand.value.constant().is_some() && marked.constant().is_none() && !is_exact
        });
        let step = Step {
            constants: constants.map(|(_, marked)| marked.expr.clone()).collect(),
            verdict,
            shown,
            operands: values,
            checked_type,
        };
        self.marked_or_checked(step, result)
    }

    /// [`Self::unify`] for the values that make one column of a `UNION`, a `VALUES` or a `USING`.
    pub(crate) fn traced_unify(
        &self,
        values: Vec<Typed>,
        what: &str,
    ) -> Result<(Vec<Typed>, Type)> {
        if !matches!(self.tracing, Tracing::Marks(_)) {
            return self.unify(values, what);
        }
        let operands: Vec<Operand> = values.iter().map(Operand::new).collect();
        let verdict = allowed::judge(&Operation::Mixture, &operands, &Type::Unknown);
        let Some(change) = verdict.change else {
            return self.unify(values, what);
        };
        let types: Vec<Type> = values.iter().map(|value| value.ty.clone()).collect();
        let finding = Finding::new(change, shown_mixture(&types), self.location.get());
        let (mut unified, ty) = self.unify(values, what)?;
        // A column depends on each of its values, so one mark is enough.
        if let Some(first) = unified.first_mut() {
            let mark = MarkFunc::new(vec![finding], verdict.effect, &ty);
            *first = mark.wrap(first.clone(), Vec::new());
        }
        Ok((unified, ty))
    }

    /// `column` of a table in memory, which was filled with values that have these `findings`.
    pub(crate) fn with_history(&self, column: Typed, findings: Vec<Finding>) -> Typed {
        if !matches!(self.tracing, Tracing::Marks(_)) {
            return column;
        }
        // The column's own type says nothing of the first version's.
        let effect = Effect {
            is_new: true,
            ..Effect::default()
        };
        MarkFunc::new(findings, effect, &column.ty).wrap(column, Vec::new())
    }

    /// `column` of a spool, some of whose values have these `findings`.
    pub(crate) fn with_findings(&self, column: Typed, findings: Vec<Finding>) -> Typed {
        if !matches!(self.tracing, Tracing::Marks(_)) || findings.is_empty() {
            return column;
        }
        let effect = Verdict::passing_all().effect;
        MarkFunc::new(findings, effect, &column.ty).wrap(column, Vec::new())
    }

    /// `converted`, which is a column's `value` in another form, traced. The normal form of a time
    /// is in UTC, and in microseconds.
    pub(super) fn traced_form(&self, value: Typed, converted: Typed) -> Result<Typed> {
        let is_utc = |zone: &str| matches!(zone, "UTC" | "+00:00" | "Etc/UTC" | "Z");
        let (unit, zone) = match value.ty.data_type() {
            DataType::Timestamp(unit, zone) => (unit, zone),
            DataType::Time64(unit) => (unit, None),
            _ => return Ok(converted),
        };
        let mut verdict = Verdict::passing_all();
        verdict.change = match zone {
            Some(zone) if !is_utc(&zone) => Some(Change::Zone),
            _ => Some(Change::TimeType),
        };
        verdict.check = (unit == TimeUnit::Nanosecond).then(|| TO_MICROS.to_owned());
        let step = Step {
            verdict,
            shown: String::new(),
            operands: vec![value],
            constants: Vec::new(),
            checked_type: converted.ty.clone(),
        };
        self.marked_or_checked(step, converted)
    }

    fn marked_or_checked(&self, step: Step, result: Typed) -> Result<Typed> {
        let location = self.location.get();
        match &self.tracing {
            Tracing::Off => Ok(result),
            Tracing::Marks(checkable) => {
                let findings = self.findings(&step, &result)?;
                if result.constant().is_some() && findings.is_empty() && step.constants.is_empty() {
                    return Ok(result);
                }
                if let Some(check) = step.verdict.check
                    && findings.iter().any(|own| own.evidence == Evidence::ByValue)
                {
                    checkable.borrow_mut().push(Checkable {
                        location,
                        expr: result.expr.clone(),
                        shown: step.shown,
                        check,
                    });
                }
                let mut mark = MarkFunc::new(findings, step.verdict.effect, &result.ty);
                mark.is_whole = step.verdict.is_whole;
                Ok(mark.wrap(result, step.constants))
            }
            Tracing::Checks { places, .. } => {
                let place = places.iter().find(|place| place.location == location);
                match (place, &step.verdict.check) {
                    (Some(place), Some(name)) if result.constant().is_none() => {
                        let checked = self.checked(name, &step, place.witness.clone())?;
                        self.cast(checked, &result.ty)
                    }
                    _ => Ok(result),
                }
            }
        }
    }

    /// What may have changed in `step` itself, which gives `result`.
    fn findings(&self, step: &Step, result: &Typed) -> Result<Vec<Finding>> {
        let finding = |change| Finding::new(change, step.shown.clone(), self.location.get());
        let mut findings: Vec<Finding> = step.verdict.change.map(finding).into_iter().collect();
        if let Some(name) = &step.verdict.check {
            let mut rare = finding(change_in(name, &step.checked_type));
            if result.constant().is_none() {
                rare.evidence = Evidence::ByValue;
                findings.push(rare);
            } else if self.checked(name, step, None)?.constant().is_none() {
                // The check of a constant is done at once, and only one that fails is left a call.
                findings.push(rare);
            }
        }
        Ok(findings)
    }

    /// The computation `name` of `step`, with a check of each result.
    fn checked(&self, name: &str, step: &Step, witness: Option<Witness>) -> Result<Typed> {
        let args = [vec![Typed::text(name)], step.operands.clone()].concat();
        let mut checked = self.kernel_call(CHECKED, 0, args, step.checked_type.clone())?;
        if let Some(witness) = witness
            && let Expr::ScalarFunction(call) = &mut checked.expr
            && let Some(kernel) = call.func.inner().downcast_ref::<KernelFunc>()
        {
            let checked = kernel.clone();
            call.func = ScalarUDF::from(WatchFunc { checked, witness }).into();
        }
        Ok(checked)
    }
}

/// One computation that has been bound, and what is known of it.
struct Step {
    verdict: Verdict,
    /// As messages show it.
    shown: String,
    /// Those of its check.
    operands: Vec<Typed>,
    /// The marks of its constant operands.
    constants: Vec<Expr>,
    /// The type of its check's result.
    checked_type: Type,
}

/// Values of these `types` that are compared or brought to one type, as messages show that.
fn shown_mixture(types: &[Type]) -> String {
    let given = types.iter().filter(|ty| **ty != Type::Unknown);
    let mut names: Vec<String> = given.map(Type::to_string).collect();
    names.sort_unstable();
    names.dedup();
    format!("comparing or mixing values of {}", names.join(" and "))
}

pub(super) fn register(registry: &mut Registry) {
    let any = Returns::Is(Type::Unknown);
    let kernel = Overload::kernel([Param::Any], any, check::checked);
    registry.internal(CHECKED).add(kernel.variadic());
    registry
        .function(
            ACCEPT_CHANGE,
            "Its argument, which `id_from` then takes even if it has changed since the first version.",
        )
        .add(Overload::rewrite([Param::Written], |_, mut args| {
            Ok(args.remove(0))
        }));
}
