//! Whole queries and subqueries.

use super::sources::Source;
use super::types::Type;
use super::{Column, Generator, Query, Scope};

const SET_OPERATORS: [&str; 5] = [
    "UNION",
    "INTERSECT",
    "INTERSECT ALL",
    "EXCEPT",
    "EXCEPT ALL",
];

impl Generator {
    /// One expression, for each row of a table or of constants alone.
    pub(super) fn expression_query(&mut self) -> Query {
        let mut source = self.table();
        if self.chance(10) {
            source.scope.columns.clear();
        }
        let own = self.pick_type(|_| true);
        let own = match self.random.u8(..10) {
            0 | 1 => Type::named("text").unwrap(),
            2 => Type::named("bool").unwrap(),
            _ => own,
        };
        let depth = self.pick(&[1, 1, 2, 2, 3]);
        let mut items = Vec::new();
        if self.chance(8) {
            items.push(self.template("approximate", own, &source.scope, depth - 1));
        } else {
            let value = self.expression(own, &source.scope, depth);
            if self.chance(20) {
                items.push(format!("pg_typeof({value})::text"));
            }
            items.push(printable(value, own));
        }
        items.push(source.scope.keys[0].clone());
        Query {
            sql: format!("SELECT {} FROM {}", named(&items), source.sql),
            is_ordered: false,
        }
    }

    /// A query that joins, groups, or otherwise combines rows.
    pub(super) fn relational_query(&mut self) -> Query {
        let types = self.output_types();
        let is_ordered = self.chance(25);
        if !is_ordered && !types.iter().any(|own| own.is_array()) {
            let sql = self.select(&types, &[]);
            return Query { sql, is_ordered };
        }
        let inner = format!("({})", self.select(&types, &[]));
        let source = self.relation(&inner, &types);
        let mut items = Vec::new();
        for column in &source.scope.columns {
            items.push(printable(column.sql.clone(), column.own));
        }
        let mut sql = format!("SELECT {} FROM {}", named(&items), source.sql);
        if is_ordered {
            sql += &format!(" ORDER BY {}", self.total_order(&source.scope));
        }
        Query { sql, is_ordered }
    }

    /// The types of a query's columns. Often all are canonical, which allows more kinds of query.
    pub(super) fn output_types(&mut self) -> Vec<&'static Type> {
        let is_canonical = self.chance(50);
        let mut types = Vec::new();
        for _ in 0..self.random.usize(1..4) {
            types.push(match self.random.u8(..10) {
                0..2 => Type::named("int8").unwrap(),
                _ if is_canonical => self.pick_type(|own| own.is_canonical),
                _ => self.pick_type(|_| true),
            });
        }
        types
    }

    /// A query with columns of `types`, which can see `outer`.
    pub(super) fn select(&mut self, types: &[&'static Type], outer: &[Column]) -> String {
        let is_canonical = types.iter().all(|own| own.is_canonical);
        if self.chance(if is_canonical { 18 } else { 5 }) {
            let operator = match is_canonical && self.chance(85) {
                true => self.pick(&SET_OPERATORS),
                false => "UNION ALL",
            };
            let left = self.select(types, outer);
            let right = self.select(types, outer);
            return format!("({left}) {operator} ({right})");
        }
        let Source { sql: from, scope } = self.filtered_source(outer);
        match self.random.u8(..100) {
            0..28 => self.grouped(types, &from, &scope),
            28..44 => {
                let mut items = vec![self.window(types[0], &scope)];
                items.extend(self.items(&types[1..], &scope));
                format!("SELECT {} FROM {from}", named(&items))
            }
            44..50 => {
                let items = named(&self.items(types, &scope));
                let key = self.group_key(&scope);
                let order = self.total_order(&scope);
                format!("SELECT DISTINCT ON ({key}) {items} FROM {from} ORDER BY {key}, {order}")
            }
            50..62 => {
                let items = named(&self.items(types, &scope));
                let order = self.total_order(&scope);
                let limit = self.template("limit", types[0], &scope, 0);
                format!("SELECT {items} FROM {from} ORDER BY {order} {limit}")
            }
            62..72 if is_canonical => {
                let items = named(&self.items(types, &scope));
                format!("SELECT DISTINCT {items} FROM {from}")
            }
            _ => format!("SELECT {} FROM {from}", named(&self.items(types, &scope))),
        }
    }

    /// A `FROM` clause with its `WHERE`, which mostly links it to `outer` if that has columns.
    fn filtered_source(&mut self, outer: &[Column]) -> Source {
        let mut source = self.source(outer);
        let mut conditions = Vec::new();
        if !outer.is_empty() && self.chance(85) {
            conditions.push(self.link(outer, &source.scope.columns));
        }
        if self.chance(45) {
            conditions.push(self.condition(&source.scope));
        }
        if !conditions.is_empty() {
            source.sql += &format!(" WHERE {}", conditions.join(" AND "));
        }
        source
    }

    fn items(&mut self, types: &[&'static Type], scope: &Scope) -> Vec<String> {
        let mut items = Vec::new();
        for own in types {
            if own.name == "bool" && self.chance(50) {
                items.push(self.condition(scope));
            } else if self.take_subquery(25) {
                items.push(self.scalar_subquery(own, scope));
            } else {
                let depth = self.pick(&[0, 0, 1]);
                items.push(self.expression(own, scope, depth));
            }
        }
        items
    }

    /// A column that rows can be grouped by.
    fn group_key(&mut self, scope: &Scope) -> String {
        let column = self.pick(&scope.columns);
        match column.own.is_comparable() {
            true => column.sql,
            false => self.pick(&scope.keys),
        }
    }

    /// A query with aggregates. It shows a key only if that has a canonical type.
    fn grouped(&mut self, types: &[&'static Type], from: &str, scope: &Scope) -> String {
        let mut keys = Vec::new();
        let mut items = Vec::new();
        for own in types {
            match self.column(own, &scope.columns) {
                Some(key) if own.is_canonical && self.chance(45) => {
                    keys.push(key.clone());
                    items.push(key);
                }
                _ if own.name == "int4" && !keys.is_empty() && self.chance(30) => {
                    items.push(format!("grouping({})", keys.join(", ")));
                }
                _ => items.push(self.aggregate(own, scope)),
            }
        }
        if self.chance(45) {
            keys.push(self.group_key(scope));
        }
        let mut sql = format!("SELECT {} FROM {from}", named(&items));
        if let Some(first) = keys.first() {
            let all = keys.join(", ");
            sql += &match self.random.u8(..12) {
                0 => format!(" GROUP BY ROLLUP ({all})"),
                1 => format!(" GROUP BY CUBE ({all})"),
                2 => format!(" GROUP BY GROUPING SETS (({all}), ({first}), ())"),
                _ => format!(" GROUP BY {all}"),
            };
        }
        if self.chance(20) {
            let count = self.aggregate(Type::named("int8").unwrap(), scope);
            sql += &format!(" HAVING {count} {}", self.pick(&["> 1", "= 0", "<= 2"]));
        }
        sql
    }

    /// The columns that a subquery in `scope` refers to: often none.
    fn correlation(&mut self, scope: &Scope) -> Vec<Column> {
        match self.chance(60) {
            true => scope.visible(),
            false => Vec::new(),
        }
    }

    /// A subquery that gives at most one value, of type `own`.
    pub(super) fn scalar_subquery(&mut self, own: &'static Type, scope: &Scope) -> String {
        let outer = self.correlation(scope);
        let Source { sql: from, scope } = self.filtered_source(&outer);
        if own.is_array() && self.chance(50) {
            let name = if own.name == "ints" { "int4" } else { "text" };
            let element = self.leaf(Type::named(name).unwrap(), &scope);
            let order = self.total_order(&scope);
            return format!("ARRAY(SELECT {element} FROM {from} ORDER BY {order})");
        }
        if self.chance(60) {
            let value = self.aggregate(own, &scope);
            let having = self.pick(&["", "", "", " HAVING count(*) <> 1"]);
            return format!("(SELECT {value} FROM {from}{having})");
        }
        let value = self.leaf(own, &scope);
        let order = self.total_order(&scope);
        format!("(SELECT {value} FROM {from} ORDER BY {order} LIMIT 1)")
    }

    /// `EXISTS`, `IN`, `ANY`, `ALL`, or a comparison with a scalar subquery.
    pub(super) fn subquery_test(&mut self, scope: &Scope) -> String {
        let own = self.pick_type(|own| own.is_comparable() && !own.is_array());
        let value = self.leaf(own, scope);
        let other = self.comparable_with(own);
        let operator = self.pick(&["=", "<>", "<", ">="]);
        if self.chance(20) {
            return format!("{value} {operator} {}", self.scalar_subquery(other, scope));
        }
        let outer = self.correlation(scope);
        let negation = self.pick(&["", "NOT "]);
        if self.chance(10) {
            let second = self.pick_type(|own| own.is_canonical);
            let row = format!("({value}, {})", self.leaf(second, scope));
            return format!(
                "{row} {negation}IN ({})",
                self.select(&[other, second], &outer)
            );
        }
        let query = self.select(&[other], &outer);
        match self.random.u8(..10) {
            0..4 => format!("{negation}EXISTS ({query})"),
            4..8 => format!("{value} {negation}IN ({query})"),
            _ => format!(
                "{value} {operator} {} ({query})",
                self.pick(&["ANY", "ALL"])
            ),
        }
    }
}

/// A select list of `items`.
fn named(items: &[String]) -> String {
    let mut list = Vec::new();
    for (index, item) in items.iter().enumerate() {
        list.push(format!("{item} AS column_{index}"));
    }
    list.join(", ")
}

/// `value` in a form whose output PostgreSQL can read. The command prints an array as JSON.
fn printable(value: String, own: &Type) -> String {
    match own.is_array() {
        true => format!("({value})::text"),
        false => value,
    }
}
