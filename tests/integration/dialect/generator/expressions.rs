//! Expressions of a given type, made by filling in `templates.txt`.

use super::tables::pick_value;
use super::types::{Type, quoted};
use super::{Column, Generator, Scope};

/// What the placeholders of one template stand for.
#[derive(Clone, Copy)]
struct Blanks<'a> {
    scope: &'a Scope,
    /// How deeply its operands may nest.
    depth: usize,
    /// The type of `$same`.
    same: &'static Type,
    /// The type of `$any`.
    any: &'static Type,
}

impl Generator {
    /// An expression of type `own`, in which operations nest at most `depth` deep.
    pub(super) fn expression(&mut self, own: &'static Type, scope: &Scope, depth: usize) -> String {
        if depth == 0 || self.chance(15) {
            return self.leaf(own, scope);
        }
        if self.take_subquery(12) {
            return self.scalar_subquery(own, scope);
        }
        let section = match self.random.u8(..100) {
            0..8 => "any type",
            8..12 if own.is_canonical => "canonical type",
            _ => own.name,
        };
        format!("({})", self.template(section, own, scope, depth - 1))
    }

    /// A condition that is true for a fair share of rows.
    pub(super) fn condition(&mut self, scope: &Scope) -> String {
        let boolean = Type::named("bool").unwrap();
        if self.take_subquery(60) {
            let test = self.subquery_test(scope);
            return match self.random.u8(..10) {
                0 => format!("({test} OR {})", self.condition(scope)),
                1 => format!("({test} AND {})", self.condition(scope)),
                2 => format!("({test}) IS NOT TRUE"),
                _ => format!("({test})"),
            };
        }
        let depth = self.random.usize(..2);
        let section = self.pick(&["bool", "comparison", "comparison"]);
        format!("({})", self.template(section, boolean, scope, depth))
    }

    /// A column, or else a constant.
    pub(super) fn leaf(&mut self, own: &'static Type, scope: &Scope) -> String {
        let columns = if !scope.outer.is_empty() && self.chance(15) {
            &scope.outer
        } else {
            &scope.columns
        };
        if self.chance(75)
            && let Some(column) = self.column(own, columns)
        {
            return column;
        }
        let value = match self.random.u8(..100) {
            0..5 => return format!("NULL::{}", own.sql),
            5..9 => pick_value(own.extreme, &mut self.random),
            _ => pick_value(own.usual, &mut self.random),
        };
        match own.name {
            "int4" => format!("({value})"),
            "numeric" if value.contains('.') => format!("({value})"),
            _ => own.literal(value),
        }
    }

    /// One of `columns` that has the type `own`, if any has.
    pub(super) fn column(&mut self, own: &Type, columns: &[Column]) -> Option<String> {
        let fitting: Vec<&Column> = columns
            .iter()
            .filter(|column| column.own.name == own.name)
            .collect();
        let column = self.random.choice(fitting)?;
        Some(column.sql.clone())
    }

    /// One of the templates of `section`, filled in. `$same` has the type `own`.
    pub(super) fn template(
        &mut self,
        section: &str,
        own: &'static Type,
        scope: &Scope,
        depth: usize,
    ) -> String {
        let blanks = Blanks {
            scope,
            depth,
            same: own,
            any: self.pick_type(Type::is_comparable),
        };
        self.fill(section, blanks)
    }

    fn fill(&mut self, section: &str, blanks: Blanks) -> String {
        let choices = &self.templates[section];
        let template = choices[self.random.usize(..choices.len())];
        let mut pieces = template.split('$');
        let mut filled = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let end = piece.find(|c| !is_name(c)).unwrap_or(piece.len());
            filled += &self.placeholder(&piece[..end], blanks);
            filled += &piece[end..];
        }
        filled
    }

    fn placeholder(&mut self, name: &str, blanks: Blanks) -> String {
        let own = match name {
            "" => return "$".to_owned(),
            "order" => return self.total_order(blanks.scope),
            "any_literal" => return quoted(pick_value(blanks.any.usual, &mut self.random)),
            "any" => blanks.any,
            "same" => blanks.same,
            _ => match Type::named(name) {
                Some(own) => own,
                None => return self.fill(name, blanks),
            },
        };
        self.expression(own, blanks.scope, blanks.depth)
    }

    /// A sort key with a direction. It is never a constant, which could be taken for a position.
    pub(super) fn sort_key(&mut self, scope: &Scope) -> String {
        let own = self.pick_type(Type::is_comparable);
        let key = match self.column(own, &scope.columns) {
            Some(column) if self.chance(80) => column,
            Some(column) => format!("coalesce({column}, {})", self.expression(own, scope, 1)),
            None => self.pick(&scope.keys),
        };
        key + self.direction()
    }

    pub(super) fn direction(&mut self) -> &'static str {
        self.pick(&["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"])
    }

    /// Sort keys that leave no ties.
    pub(super) fn total_order(&mut self, scope: &Scope) -> String {
        format!("{}, {}", self.sort_key(scope), scope.keys.join(", "))
    }

    /// A call of an aggregate, of type `own`.
    pub(super) fn aggregate(&mut self, own: &'static Type, scope: &Scope) -> String {
        let scope = scope.local();
        let special = format!("ordered aggregate {}", own.name);
        if self.templates.contains_key(special.as_str()) && self.chance(50) {
            return self.template(&special, own, &scope, 0);
        }
        match self.plain_aggregate(own, &scope) {
            Some(call) => call,
            None if own.is_array() => self.template(&special, own, &scope, 0),
            None => self.template("first in order", own, &scope, 0),
        }
    }

    /// A call of an aggregate that the order of its rows does not matter to, if `own` has one.
    fn plain_aggregate(&mut self, own: &'static Type, scope: &Scope) -> Option<String> {
        let section = format!("aggregate {}", own.name);
        self.templates.get(section.as_str())?;
        let depth = self.random.usize(..2);
        let mut call = self.template(&section, own, scope, depth);
        if self.chance(15) {
            call += &format!(" FILTER (WHERE {})", self.condition(scope));
        }
        Some(call)
    }

    /// A call of a window function, of type `own`.
    pub(super) fn window(&mut self, own: &'static Type, scope: &Scope) -> String {
        let scope = &scope.local();
        let mut partition = String::new();
        if self.chance(60) {
            let key = self.pick_type(Type::is_comparable);
            partition = format!("PARTITION BY {} ", self.leaf(key, scope));
        }
        let ranking = format!("ranking {}", own.name);
        if self.templates.contains_key(ranking.as_str()) && self.chance(40) {
            let call = self.template(&ranking, own, scope, 0);
            return format!("{call} OVER ({partition}ORDER BY {})", self.sort_key(scope));
        }
        if self.chance(70)
            && let Some(call) = self.plain_aggregate(own, scope)
        {
            let window = self.template("window", own, scope, 0);
            return format!("{call} OVER ({partition}{window})");
        }
        let section = match own.name {
            "int8" if self.chance(50) => "numbering",
            _ => "neighbour",
        };
        let call = self.template(section, own, scope, 0);
        let window = self.template("total_window", own, scope, 0);
        format!("{call} OVER ({partition}{window})")
    }
}
