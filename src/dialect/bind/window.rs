//! `OVER` clauses, and the steps that compute a query's window functions.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, WindowFunctionDefinition};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr, WindowFrameBound, WindowType};
use pramen_core::error::shown;

use super::Binder;
use super::frame::{Bound, Frame, OrderedFrame};
use super::output::column_named;
use super::pending::Pending;
use super::pending::has_part;
use super::scope::Scope;
use crate::dialect::registry::COLLECTING_AGGREGATE;
use crate::dialect::registry::Window;
use crate::dialect::typed::Typed;
use crate::sql::normalize;
use crate::{Error, Result};

/// The functions for which rows without an `ORDER BY` are all peers.
const RANKS: [&str; 4] = ["rank", "dense_rank", "percent_rank", "cume_dist"];

impl Binder<'_> {
    /// The window that `over` describes or names.
    pub(super) fn window(&mut self, over: &WindowType, scope: &Scope) -> Result<Window> {
        let spec = match over {
            WindowType::WindowSpec(spec) => with_base(spec, &scope.windows)?,
            WindowType::NamedWindow(name) => named(name, &scope.windows)?,
        };
        let mut partition_by = Vec::new();
        for expr in &spec.partition_by {
            let value = self.expr(expr, scope)?;
            partition_by.push(self.resolver.sort_key(value)?.expr);
        }
        let order_by = self.sort_items(&spec.order_by, scope)?;
        let frame = match &spec.window_frame {
            Some(frame) => self.frame(frame)?,
            None => Frame::default(),
        };
        let OrderedFrame { order_by, frame } = frame.plan(&self.resolver, &order_by)?;
        Ok(Window {
            partition_by,
            order_by,
            frame,
        })
    }

    fn frame(&mut self, frame: &ast::WindowFrame) -> Result<Frame> {
        Ok(Frame {
            units: frame.units.into(),
            start: self.bound(&frame.start_bound)?,
            end: match &frame.end_bound {
                Some(end) => self.bound(end)?,
                None => Bound::CurrentRow,
            },
        })
    }

    fn bound(&mut self, bound: &WindowFrameBound) -> Result<Bound> {
        Ok(match bound {
            WindowFrameBound::Preceding(None) => Bound::UnboundedPreceding,
            WindowFrameBound::Preceding(Some(offset)) => Bound::Preceding(self.offset(offset)?),
            WindowFrameBound::CurrentRow => Bound::CurrentRow,
            WindowFrameBound::Following(Some(offset)) => Bound::Following(self.offset(offset)?),
            WindowFrameBound::Following(None) => Bound::UnboundedFollowing,
        })
    }

    fn offset(&mut self, offset: &ast::Expr) -> Result<Typed> {
        // The parser takes any offset that starts with a quoted literal for an interval.
        let offset = match offset {
            ast::Expr::Interval(interval) if interval.leading_field.is_none() => &interval.value,
            other => other,
        };
        self.expr(offset, &Scope::default())
    }

    /// Computes the window functions in `pending` over `input`.
    pub(super) fn compute_windows(
        &mut self,
        input: LogicalPlan,
        pending: &mut Pending,
    ) -> Result<LogicalPlan> {
        let mut calls: Vec<(Expr, String)> = Vec::new();
        for expr in pending.exprs() {
            let rewritten = std::mem::take(expr).transform_down(|part| {
                let Expr::WindowFunction(call) = &part else {
                    return Ok(Transformed::no(part));
                };
                let name = match calls.iter().find(|(known, _)| *known == part) {
                    Some((_, name)) => name.clone(),
                    None => {
                        let name = self.fresh_name(call.fun.name());
                        calls.push((part, name.clone()));
                        name
                    }
                };
                Ok(Transformed::new(
                    column_named(&name),
                    true,
                    TreeNodeRecursion::Jump,
                ))
            });
            *expr = rewritten?.data;
        }

        for (call, _) in &calls {
            call.apply_children(|part| {
                if has_part(part, |part| {
                    matches!(part, Expr::WindowFunction(_) | Expr::Unnest(_))
                }) {
                    let message =
                        "a window function has a window or a set-returning function in it";
                    let error = Error::invalid(message).with_help("compute that in a subquery");
                    return Err(error.into());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let mut input = input;
        if calls.iter().any(|(call, _)| shows_input_order(call))
            && let Some(sorted) = self.with_sort_keys(&input)?
        {
            input = sorted.plan;
            for (call, _) in &mut calls {
                if shows_input_order(call)
                    && let Expr::WindowFunction(call) = call
                {
                    call.params.order_by.clone_from(&sorted.order);
                }
            }
        }

        // The calls of one step must sort the rows in one way.
        let mut steps: Vec<Vec<(Expr, String)>> = Vec::new();
        for (call, name) in calls {
            match steps.iter_mut().find(|step| sort_alike(&step[0].0, &call)) {
                Some(step) => step.push((call, name)),
                None => steps.push(vec![(call, name)]),
            }
        }
        let mut plan = LogicalPlanBuilder::new(input);
        for step in steps {
            plan = plan.window(step.into_iter().map(|(call, name)| call.alias(name)))?;
        }
        Ok(plan.build()?)
    }
}

/// Whether `call` has no `ORDER BY`, and yet its result depends on the order of the rows.
fn shows_input_order(call: &Expr) -> bool {
    let Expr::WindowFunction(call) = call else {
        return false;
    };
    let frame = &call.params.window_frame;
    let name = call.fun.name();
    let depends_on_order = match call.fun {
        WindowFunctionDefinition::WindowUDF(_) => !RANKS.contains(&name),
        WindowFunctionDefinition::AggregateUDF(_) => {
            let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
            !is_whole || name.ends_with(COLLECTING_AGGREGATE)
        }
    };
    depends_on_order && call.params.order_by.is_empty()
}

fn sort_alike(a: &Expr, b: &Expr) -> bool {
    let (Expr::WindowFunction(a), Expr::WindowFunction(b)) = (a, b) else {
        return false;
    };
    a.params.partition_by == b.params.partition_by && a.params.order_by == b.params.order_by
}

/// The window `name` among `windows`, each of which may build on one before it.
fn named(name: &ast::Ident, windows: &[ast::NamedWindowDefinition]) -> Result<ast::WindowSpec> {
    let name = normalize(name);
    let Some(position) = windows.iter().position(|own| normalize(&own.0) == name) else {
        return Err(
            Error::invalid(format!("there is no window {}", shown(&name)))
                .with_help("define it in a WINDOW clause")
                .about(&name, None::<&str>),
        );
    };
    match &windows[position].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &windows[..position]),
        NamedWindowExpr::WindowSpec(spec) => with_base(spec, &windows[..position]),
    }
}

/// `spec` with the clauses of the window that it builds on.
fn with_base(
    spec: &ast::WindowSpec,
    windows: &[ast::NamedWindowDefinition],
) -> Result<ast::WindowSpec> {
    let mut spec = spec.clone();
    if let Some(base) = spec.window_name.take() {
        let base = named(&base, windows)?;
        if spec.partition_by.is_empty() {
            spec.partition_by = base.partition_by;
        }
        if spec.order_by.is_empty() {
            spec.order_by = base.order_by;
        }
        spec.window_frame = spec.window_frame.or(base.window_frame);
    }
    Ok(spec)
}
