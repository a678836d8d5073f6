//! `FROM` clauses: tables, derived tables, expansions, and joins of them.

use super::tables::column_name;
use super::types::Type;
use super::{Column, Generator, Scope};

/// A `FROM` clause, or a part of one.
pub(super) struct Source {
    pub(super) sql: String,
    pub(super) scope: Scope,
}

const JOINS: [&str; 5] = ["JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];

/// Types that can be compared with each other.
const FAMILIES: [&[&str]; 3] = [
    &[
        "int2", "int4", "int8", "decimal", "numeric", "float4", "float8",
    ],
    &["text", "varchar", "char"],
    &["date", "timestamp", "timestamptz"],
];

impl Generator {
    /// A `FROM` clause of up to three items, in a query that can also see `outer`.
    pub(super) fn source(&mut self, outer: &[Column]) -> Source {
        let joins = if outer.is_empty() {
            self.pick(&[0, 0, 0, 1, 1, 1, 2])
        } else {
            self.pick(&[0, 0, 0, 0, 1])
        };
        let mut source = if joins == 1 && self.chance(20) {
            self.join_using()
        } else {
            let mut source = self.item(&[]);
            for _ in 0..joins {
                source = self.join(source);
            }
            source
        };
        source.scope.outer = outer.to_vec();
        source
    }

    /// One of the tables.
    pub(super) fn table(&mut self) -> Source {
        let index = self.pick(&[0, 0, 0, 1, 1, 1, 2]);
        let alias = self.alias();
        let table = &self.tables[index];
        let id = format!("{alias}.id");
        let mut columns = vec![Column {
            sql: id.clone(),
            own: Type::named("int4").unwrap(),
        }];
        for own in &table.types {
            let sql = format!("{alias}.{}", column_name(own));
            columns.push(Column { sql, own });
        }
        Source {
            sql: format!("{} {alias}", table.name),
            scope: Scope {
                columns,
                outer: Vec::new(),
                keys: vec![id],
            },
        }
    }

    /// A table or a derived table.
    fn item(&mut self, outer: &[Column]) -> Source {
        if self.take_subquery(30) {
            self.derived(outer)
        } else {
            self.table()
        }
    }

    /// A query in parentheses, which can see `outer`.
    fn derived(&mut self, outer: &[Column]) -> Source {
        let mut types = self.output_types();
        types.push(Type::named("int4").unwrap());
        let query = self.select(&types, outer);
        let mut source = self.relation(&format!("({query})"), &types);
        if outer.is_empty() && self.chance(20) {
            let name = self.alias();
            let named = format!("(WITH {name} AS ({query}) SELECT * FROM {name})");
            source = self.relation(&named, &types);
        }
        source
    }

    /// `sql` under a new alias, with columns of `types`.
    pub(super) fn relation(&mut self, sql: &str, types: &[&'static Type]) -> Source {
        let alias = self.alias();
        let mut names = Vec::new();
        let mut scope = Scope::default();
        for (index, own) in types.iter().enumerate() {
            let sql = format!("{alias}.c{index}");
            names.push(format!("c{index}"));
            scope.keys.push(match own.is_canonical {
                true => sql.clone(),
                false => format!("{sql}::text"),
            });
            scope.columns.push(Column { sql, own });
        }
        Source {
            sql: format!("{sql} {alias}({})", names.join(", ")),
            scope,
        }
    }

    /// A function of the columns of `scope` that gives rows.
    fn expansion(&mut self, scope: &Scope) -> Source {
        let name = self.pick(&["int4", "text", "jsonb"]);
        let own = Type::named(name).unwrap();
        let call = self.template(&format!("expansion {name}"), own, scope, 0);
        if self.chance(50) {
            return self.relation(&call, &[own]);
        }
        let types = [own, Type::named("int8").unwrap()];
        self.relation(&format!("{call} WITH ORDINALITY"), &types)
    }

    fn join(&mut self, left: Source) -> Source {
        let is_lateral = self.chance(20);
        let right = if !is_lateral {
            self.item(&[])
        } else if self.take_subquery(70) {
            self.derived(&left.scope.columns)
        } else {
            self.expansion(&left.scope)
        };
        let scope = both(&left.scope, &right.scope);
        let joined = if is_lateral && self.chance(50) {
            format!("LEFT JOIN LATERAL {} ON true", right.sql)
        } else if is_lateral {
            format!("CROSS JOIN LATERAL {}", right.sql)
        } else if self.chance(5) {
            format!("CROSS JOIN {}", right.sql)
        } else {
            let kind = self.pick(&JOINS);
            let mut condition = self.link(&left.scope.columns, &right.scope.columns);
            if self.chance(30) {
                let connective = self.pick(&["AND", "AND", "AND", "OR"]);
                condition += &format!(" {connective} {}", self.condition(&scope));
            }
            format!("{kind} {} ON {condition}", right.sql)
        };
        Source {
            sql: format!("{} {joined}", left.sql),
            scope,
        }
    }

    /// Two tables that are joined by `USING`. Only the merged column has no qualifier.
    fn join_using(&mut self) -> Source {
        let left = self.table();
        let right = self.table();
        let own = self.pick_type(|own| own.is_canonical && !own.is_array());
        let name = column_name(own);
        let mut scope = both(&left.scope, &right.scope);
        let kind = self.pick(&JOINS);
        let sql = format!("{} {kind} {} USING ({name})", left.sql, right.sql);
        scope.columns.push(Column { sql: name, own });
        Source { sql, scope }
    }

    /// A comparison of one of `left` with one of `right`, which is mostly an equality.
    pub(super) fn link(&mut self, left: &[Column], right: &[Column]) -> String {
        const ATTEMPTS: usize = 20;
        for _ in 0..ATTEMPTS {
            let first = self.pick(right);
            let own = self.comparable_with(first.own);
            if own.is_comparable()
                && let Some(second) = self.column(own, left)
            {
                let operator = match self.random.u8(..10) {
                    0 => self.pick(&["<", ">=", "<>"]),
                    1 => "IS NOT DISTINCT FROM",
                    _ => "=",
                };
                return format!("{second} {operator} {}", first.sql);
            }
        }
        "true".to_owned()
    }

    /// `own`, or now and then another type that it can be compared with.
    pub(super) fn comparable_with(&mut self, own: &'static Type) -> &'static Type {
        match FAMILIES.iter().find(|family| family.contains(&own.name)) {
            Some(family) if self.chance(35) => Type::named(self.pick(family)).unwrap(),
            _ => own,
        }
    }
}

/// The scope of a join.
fn both(left: &Scope, right: &Scope) -> Scope {
    Scope {
        columns: [&left.columns[..], &right.columns].concat(),
        outer: Vec::new(),
        keys: [&left.keys[..], &right.keys].concat(),
    }
}
