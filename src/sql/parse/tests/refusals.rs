//! The errors of statements that are not parsed.

use insta::assert_snapshot;

use super::try_parse;

/// The error of `job`, as the user sees it.
fn refusal(job: &str) -> String {
    try_parse(job).unwrap_err().to_string()
}

/// The message of that error alone.
fn message(job: &str) -> String {
    try_parse(job).unwrap_err().message().to_owned()
}

#[test]
fn a_syntax_error_points_to_its_token_and_shows_the_form() {
    assert_snapshot!(refusal("SELECT 1;\nATTACH 'x' pg"), @r"
    error[invalid_data]: syntax error: Expected: AS, found: pg
      --> line 2, column 12
      in: statement 2
      help: ATTACH 'address' AS pg
    ");
    assert_snapshot!(refusal("SELECT 1 2"), @r"
    error[invalid_data]: syntax error: Expected: `;`, found: 2
      --> line 1, column 10
      in: statement 1
    ");
    assert_snapshot!(refusal("SELCT 1"), @r"
    error[invalid_data]: syntax error: Expected: an SQL statement, found: SELCT
      --> line 1, column 1
      in: statement 1
      help: did you mean `SELECT`?
    ");
}

#[test]
fn a_statement_that_stops_short_points_to_its_last_token() {
    assert_snapshot!(refusal("ATTACH 'x' AS"), @r"
    error[invalid_data]: syntax error: Expected: identifier, but the statement ends here
      --> line 1, column 12
      in: statement 1
      help: ATTACH 'address' AS pg
    ");
    assert_snapshot!(refusal("SELECT CAST(1 AS"), @r"
    error[invalid_data]: syntax error: Expected: a data type name, but the statement ends here
      --> line 1, column 15
      in: statement 1
    ");
}

#[test]
fn text_that_is_no_sql_is_refused() {
    assert_snapshot!(refusal("SELECT 'a"), @r"
    error[invalid_data]: syntax error: Unterminated string literal
      --> line 1, column 8
    ");
    assert_snapshot!(refusal("SELECT ‘a’"), @r#"
    error[invalid_data]: syntax error: "‘a’" holds a curly quote or an unusual space
      --> line 1, column 8
      help: word processors put them in; type plain ones
    "#);
}

#[test]
fn a_parameter_must_be_set_and_no_syntax_error_shows_its_value() {
    assert_snapshot!(refusal("SELECT $missing"), @r"
    error[invalid_data]: the parameter $missing is not set
      --> line 1, column 8
      in: statement 1
      help: pass --set missing=VALUE, or set the environment variable missing
    ");
    assert_snapshot!(refusal("DROP SPOOL queue $day"), @r"
    error[invalid_data]: syntax error: Expected: `;`, found: '$day'
      --> line 1, column 18
      in: statement 1
      help: DROP SPOOL s [CASCADE]
    ");
}

#[test]
fn statements_that_pramen_does_not_run_are_refused() {
    assert_snapshot!(
        message("TRUNCATE pg.t CASCADE"),
        @"TRUNCATE takes one table, and no CASCADE, ONLY or RESTART IDENTITY"
    );
    assert_snapshot!(refusal("CREATE OR REPLACE SPOOL s"), @r"
    error[invalid_data]: a spool is never replaced
      --> line 1, column 1
      in: statement 1
      help: CREATE SPOOL alone opens it with new options
    ");
    assert_snapshot!(refusal("EXPLAIN DROP TABLE t"), @r"
    error[invalid_data]: EXPLAIN takes a query, or a write that reads one
      --> line 1, column 1
      in: statement 1
    ");
    assert_snapshot!(refusal("CREATE TABLE pg.t (a int) AS SELECT 1"), @r"
    error[invalid_data]: CREATE TABLE takes either columns or a query
      --> line 1, column 1
      in: statement 1
      help: create the table, then INSERT into it
    ");
}

#[test]
fn clauses_that_would_be_ignored_are_refused() {
    assert_snapshot!(refusal("INSERT INTO pg.t VALUES (1) RETURNING k"), @r"
    error[invalid_data]: RETURNING is not supported here
      --> line 1, column 1
      in: statement 1
    ");
    assert_snapshot!(refusal("INSERT OR REPLACE INTO queue VALUES (1)"), @r"
    error[invalid_data]: a spool takes only a plain INSERT
      --> line 1, column 1
      in: statement 1
      help: an upsert belongs in its DRAIN
    ");
    assert_snapshot!(refusal("UPDATE pg.t SET (a, b) = (SELECT 1, 2)"), @r"
    error[invalid_data]: set the columns one by one: SET a = ..., b = ...
      --> line 1, column 1
      in: statement 1
    ");
}

#[test]
fn clauses_that_the_parser_lacks_are_refused_by_name() {
    for (statement, clause) in [
        ("CREATE TABLE pg.m (a, b) AS SELECT 1, 2", "a list of names"),
        ("CREATE TABLE m AS SELECT 1 WITH NO DATA", "WITH NO DATA"),
        ("CREATE TABLE m (LIKE other)", "LIKE"),
        ("INSERT INTO pg.t ((SELECT 1))", "two parentheses"),
    ] {
        let message = message(statement);
        assert!(message.contains(clause), "{message}");
    }
}

#[test]
fn a_write_names_a_table_of_one_attached_database() {
    assert_snapshot!(refusal("INSERT INTO shop.t VALUES (1)"), @r"
    error[invalid_data]: `shop.t` is not a table in an attached database
      --> line 1, column 13
      in: statement 1
      help: ATTACH the database AS pg first, and write pg.table or pg.schema.table
    ");
    assert_snapshot!(refusal("DROP TABLE pg.t, other.t"), @r"
    error[invalid_data]: everything that one DROP names must start with `pg.`
      --> line 1, column 1
      in: statement 1
      help: drop the others in a statement of their own
    ");
    assert_snapshot!(refusal("CREATE TABLE pg.t (k int REFERENCES other.u)"), @r"
    error[invalid_data]: this statement runs in `pg`, so it cannot name `other`
      --> line 1, column 37
      in: statement 1
      help: for a schema of that name, write pg.other.name
    ");
}

#[test]
fn an_update_from_a_query_needs_a_key_and_clear_names() {
    assert_snapshot!(refusal("UPDATE pg.t SET a = 1 FROM s WHERE t.k > s.k"), @r"
    error[invalid_data]: UPDATE ... FROM must match rows on a key
      --> line 1, column 1
      in: statement 1
      help: write WHERE t.key = s.key
    ");
    assert_snapshot!(refusal("UPDATE pg.t SET a = f(s.*) FROM s WHERE t.k = s.k"), @r"
    error[invalid_data]: a whole row of `s` cannot be used here
      --> line 1, column 1
      in: statement 1
      help: name the columns
    ");
    assert_snapshot!(refusal("UPDATE pg.t SET a = 1 FROM other.t WHERE t.k = other.t.k"), @r"
    error[invalid_data]: `t` could stand for more than one of the tables named `t`
      --> line 1, column 11
      in: statement 1
      help: give each an alias, and use that
    ");
}

#[test]
fn the_server_is_given_nothing_that_it_cannot_evaluate() {
    assert_snapshot!(
        message("UPDATE pg.t SET a = ai.classify(b, ['x']) FROM s WHERE t.k = s.k"),
        @"this part of the statement runs in `pg`, and the server cannot call a model"
    );
    assert_snapshot!(
        message("DELETE FROM pg.t WHERE k = 1 OR EXISTS (FROM x)"),
        @"this part of the statement runs in `pg`, and `x` is not in that database"
    );
}

#[test]
fn a_drain_neither_creates_nor_overwrites_its_table() {
    for write in [
        "INSERT OVERWRITE pg.t FROM queue",
        "CREATE TABLE pg.t AS FROM queue",
    ] {
        let message = message(&format!("DRAIN queue AS {write}"));
        assert!(message.starts_with("DRAIN takes an INSERT"), "{message}");
    }
}
