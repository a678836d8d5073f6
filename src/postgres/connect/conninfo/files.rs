//! libpq's two files of connection settings: the service file and the password file.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Environment;
use crate::{Error, Events, Result};

/// The `key=value` lines under `[name]` in the connection service file.
pub(super) fn service(
    name: &str,
    home: Option<&Path>,
    environment: Environment,
) -> Result<Vec<(String, String)>> {
    let own = environment("PGSERVICEFILE")
        .map(PathBuf::from)
        .or_else(|| Some(home?.join(".pg_service.conf")));
    let shared =
        environment("PGSYSCONFDIR").map(|folder| Path::new(&folder).join("pg_service.conf"));
    for text in [own, shared]
        .into_iter()
        .flatten()
        .filter_map(|path| std::fs::read_to_string(path).ok())
    {
        let mut lines = text
            .lines()
            .map(str::trim)
            .skip_while(|line| *line != format!("[{name}]"));
        if lines.next().is_some() {
            let settings = lines
                .take_while(|line| !line.starts_with('['))
                .filter(|line| !line.starts_with('#'));
            return Ok(settings
                .filter_map(|line| line.split_once('='))
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect());
        }
    }
    Err(Error::invalid(format!(
        "the connection service `{name}` is not defined"
    )))
}

/// The password in the password file at `path` for `wanted`: a host, a port, a database and a user.
/// As in libpq, the first line that matches wins, and a file that others can read is ignored.
pub(super) fn stored_password(path: &Path, wanted: [&str; 4], events: &Events) -> Option<String> {
    if std::fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        events.notice(format!(
            "{} is ignored, because others can read it; run chmod 600 on it",
            path.display()
        ));
        return None;
    }
    let text = std::fs::read_to_string(path).ok()?;
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let fields = password_fields(line);
        let matches = fields
            .iter()
            .zip(wanted)
            .all(|(field, wanted)| field == "*" || field == wanted);
        if matches && let Some(password) = fields.get(wanted.len()) {
            return Some(password.clone());
        }
    }
    None
}

/// The fields of a line of the password file. Colons part them, and a backslash escapes.
fn password_fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
