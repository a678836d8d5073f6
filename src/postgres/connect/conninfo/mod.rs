//! Connection strings as libpq reads them: a URL or `key=value` pairs, then `PG*` variables, then
//! defaults, with passwords from `~/.pgpass`. No error here quotes the string.

mod syntax;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;

use self::syntax::{malformed, parse_pairs, parse_url};
use super::require_auth::RequireAuth;
use crate::{Error, Events, Result};

/// Each parameter, its variable, and whether the driver reads it by itself.
const PARAMETERS: &[(&str, &str, bool)] = &[
    ("host", "PGHOST", false),
    ("hostaddr", "PGHOSTADDR", false),
    ("port", "PGPORT", false),
    ("dbname", "PGDATABASE", true),
    ("user", "PGUSER", true),
    ("password", "PGPASSWORD", false),
    ("passfile", "PGPASSFILE", false),
    ("service", "PGSERVICE", false),
    ("options", "PGOPTIONS", true),
    ("application_name", "PGAPPNAME", true),
    ("fallback_application_name", "", false),
    ("connect_timeout", "PGCONNECT_TIMEOUT", false),
    ("client_encoding", "", false),
    ("sslmode", "PGSSLMODE", false),
    ("sslrootcert", "PGSSLROOTCERT", false),
    ("sslcert", "PGSSLCERT", false),
    ("sslkey", "PGSSLKEY", false),
    ("sslcrl", "PGSSLCRL", false),
    ("sslcertmode", "PGSSLCERTMODE", false),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", false),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", false),
    ("sslsni", "PGSSLSNI", false),
    ("sslnegotiation", "PGSSLNEGOTIATION", true),
    ("gssencmode", "PGGSSENCMODE", false),
    ("channel_binding", "PGCHANNELBINDING", true),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", false),
    ("require_auth", "PGREQUIREAUTH", false),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", false),
    ("keepalives", "", true),
    ("keepalives_idle", "", true),
    ("keepalives_interval", "", true),
    ("keepalives_count", "", false),
    ("tcp_user_timeout", "", false),
    // These change nothing without GSSAPI, encrypted keys, compression, or a protocol later than
    // 3.0.
    ("krbsrvname", "", false),
    ("gsslib", "", false),
    ("gssdelegation", "", false),
    ("sslpassword", "", false),
    ("sslcompression", "", false),
    ("max_protocol_version", "", false),
];

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The parameters of a connection. It cannot be printed.
#[derive(Clone)]
pub(super) struct Conninfo {
    parameters: BTreeMap<&'static str, String>,
    home: Option<PathBuf>,
}

/// One of the servers that a connection string lists.
#[derive(Clone)]
pub(super) struct Server {
    pub(super) config: Config,
    /// A name, an address, or the folder of a socket.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) require_auth: Option<RequireAuth>,
    pub(super) is_socket: bool,
    /// Its address, for messages.
    pub(super) place: String,
}

/// What `target_session_attrs` asks of a server.
#[derive(Debug, Clone, Copy)]
pub(super) enum ServerKind {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

/// As a connection string has it.
pub(super) fn pair(key: &str, value: &str) -> String {
    format!(
        "{key}='{}' ",
        value.replace('\\', "\\\\").replace('\'', "\\'")
    )
}

/// The `key=value` lines under `[name]` in the connection service file.
fn service(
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

impl Conninfo {
    pub(super) fn parse(text: &str, environment: Environment) -> Result<Self> {
        let text = text.trim();
        let url = ["postgresql://", "postgres://"]
            .iter()
            .find_map(|scheme| text.strip_prefix(scheme));
        let mut this = Self {
            parameters: BTreeMap::new(),
            home: environment("HOME").map(PathBuf::from),
        };
        this.fill(
            url.map_or_else(|| parse_pairs(text), parse_url)?
                .into_iter()
                .rev(),
        )?;
        if let Some(name) = this
            .parameters
            .get("service")
            .cloned()
            .or_else(|| environment("PGSERVICE"))
        {
            this.fill(service(&name, this.home.as_deref(), environment)?)?;
        }
        this.fill(
            PARAMETERS
                .iter()
                .filter(|(_, variable, _)| !variable.is_empty())
                .filter_map(|(key, variable, _)| Some((key.to_string(), environment(variable)?))),
        )?;
        this.parameters.retain(|_, value| !value.is_empty());
        let login = || {
            nix::unistd::User::from_uid(nix::unistd::geteuid())
                .ok()
                .flatten()
                .map(|user| user.name)
                .unwrap_or_default()
        };
        let user = this.parameters.entry("user").or_insert_with(login).clone();
        let application = this
            .get("fallback_application_name")
            .unwrap_or("pramen")
            .to_owned();
        this.fill([
            ("dbname".to_owned(), user),
            ("application_name".to_owned(), application),
            ("keepalives_idle".to_owned(), "30".to_owned()),
            ("keepalives_interval".to_owned(), "10".to_owned()),
            ("keepalives_count".to_owned(), "3".to_owned()),
        ])?;
        if this.get("gssencmode") == Some("require") {
            return Err(Error::invalid("GSSAPI encryption is not supported"));
        }
        this.servers(&Events::default())?;
        this.server_kinds()?;
        Ok(this)
    }

    /// Adds the parameters that are not set yet.
    fn fill(&mut self, pairs: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        for (key, value) in pairs {
            // An unknown key may be part of a password, so it is named only if it looks like a key.
            let unknown = || {
                malformed(
                    if key.contains('_')
                        && key
                            .bytes()
                            .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
                    {
                        format!("`{key}` is not a known parameter")
                    } else {
                        "it has an unknown parameter".to_owned()
                    },
                )
            };
            let (key, ..) = PARAMETERS
                .iter()
                .find(|(known, ..)| *known == key)
                .ok_or_else(unknown)?;
            self.parameters.entry(key).or_insert(value);
        }
        Ok(())
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.parameters.get(key).map(String::as_str)
    }

    /// The file that `key` names, or else `default` under the home folder if it is there.
    pub(super) fn file(&self, key: &str, default: &str) -> Option<PathBuf> {
        self.get(key)
            .map(PathBuf::from)
            .or_else(|| Some(self.home.as_ref()?.join(default)).filter(|path| path.exists()))
    }

    fn number<T: std::str::FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.get(key)
            .map(|value| {
                value
                    .parse()
                    .map_err(|_| malformed(format!("`{key}` is not a number")))
            })
            .transpose()
    }

    /// The kinds of server to look for, the preferred one first.
    pub(super) fn server_kinds(&self) -> Result<&'static [ServerKind]> {
        Ok(match self.get("target_session_attrs").unwrap_or("any") {
            "any" => &[ServerKind::Any],
            "read-write" => &[ServerKind::ReadWrite],
            "read-only" => &[ServerKind::ReadOnly],
            "primary" => &[ServerKind::Primary],
            "standby" => &[ServerKind::Standby],
            "prefer-standby" => &[ServerKind::Standby, ServerKind::Any],
            _ => {
                return Err(Error::invalid(
                    "target_session_attrs must be any, read-write, read-only, primary, standby or \
                     prefer-standby",
                ));
            }
        })
    }

    /// The servers to try, in order.
    pub(super) fn servers(&self, events: &Events) -> Result<Vec<Server>> {
        let quoted = |(key, ..): &(&str, &str, bool)| Some(pair(key, self.get(key)?));
        let direct: String = PARAMETERS
            .iter()
            .filter(|(.., is_direct)| *is_direct)
            .filter_map(quoted)
            .collect();
        let mut base: Config = direct
            .parse()
            .map_err(|error| malformed(pramen_core::error::with_causes(&error)))?;
        if let seconds @ 1.. = self.number::<i64>("connect_timeout")?.unwrap_or(30) {
            base.connect_timeout(Duration::from_secs(seconds as u64));
        }
        if let Some(millis) = self.number("tcp_user_timeout")? {
            base.tcp_user_timeout(Duration::from_millis(millis));
        }
        if let Some(count) = self.number("keepalives_count")? {
            base.keepalives_retries(count);
        }
        let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|key| {
            self.get(key)
                .unwrap_or_default()
                .split(',')
                .collect::<Vec<_>>()
        });
        let server = |index: usize| {
            let port = ports
                .get(index)
                .or(ports.first())
                .filter(|port| !port.is_empty())
                .map_or(Ok(5432), |port| port.parse::<u16>())
                .map_err(|_| malformed("the port is not a number"))?;
            let address = addresses
                .get(index)
                .copied()
                .filter(|address| !address.is_empty());
            let usual_socket = || {
                ["/var/run/postgresql", "/run/postgresql", "/tmp"]
                    .into_iter()
                    .find(|folder| Path::new(&format!("{folder}/.s.PGSQL.{port}")).exists())
            };
            let named = hosts
                .get(index)
                .copied()
                .filter(|host| !host.is_empty())
                .or(address);
            let host = named.or_else(usual_socket).unwrap_or("/var/run/postgresql");
            let mut config = base.clone();
            if let Some(address) = address {
                config.hostaddr(
                    address
                        .parse()
                        .map_err(|_| malformed("`hostaddr` is not an IP address"))?,
                );
            }
            let is_usual_socket = named.is_none() || host == "/var/run/postgresql";
            if let Some(password) = self.get("password").map(str::to_owned).or_else(|| {
                self.stored_password(
                    if is_usual_socket { "localhost" } else { host },
                    port,
                    events,
                )
            }) {
                config.password(password);
            }
            Ok(Server {
                config,
                host: host.to_owned(),
                port,
                require_auth: self
                    .get("require_auth")
                    .map(RequireAuth::parse)
                    .transpose()?,
                is_socket: host.starts_with('/') && address.is_none(),
                place: format!("{host}:{port}"),
            })
        };
        let mut servers = (0..hosts.len().max(addresses.len()))
            .map(server)
            .collect::<Result<Vec<_>>>()?;
        if self.get("load_balance_hosts") == Some("random") {
            fastrand::shuffle(&mut servers);
        }
        Ok(servers)
    }

    fn stored_password(&self, host: &str, port: u16, events: &Events) -> Option<String> {
        let path = self.file("passfile", ".pgpass")?;
        if std::fs::metadata(&path).ok()?.permissions().mode() & 0o077 != 0 {
            events.notice(format!(
                "{} is ignored, because others can read it; run chmod 600 on it",
                path.display()
            ));
            return None;
        }
        let wanted = [
            host,
            &port.to_string(),
            self.get("dbname")?,
            self.get("user")?,
        ];
        std::fs::read_to_string(path)
            .ok()?
            .lines()
            .filter(|line| !line.starts_with('#'))
            .find_map(|line| {
                let mut fields = vec![String::new()];
                let mut characters = line.chars();
                while let Some(character) = characters.next() {
                    match character {
                        ':' => fields.push(String::new()),
                        '\\' => fields.last_mut()?.extend(characters.next()),
                        _ => fields.last_mut()?.push(character),
                    }
                }
                fields
                    .iter()
                    .zip(wanted)
                    .all(|(field, wanted)| field == "*" || field == wanted)
                    .then(|| fields.get(4).cloned())?
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Conninfo> {
        Conninfo::parse(text, &|name| {
            variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_string_wins_over_the_environment() {
        for text in [
            "postgres://ann:p%40s%20s@db:6432/shop?sslmode=verify-full",
            r"host=db port = 6432 user=ann password='p@s\ s' dbname=shop sslmode=verify-full",
        ] {
            let info = parse(text, &[("PGHOST", "other"), ("PGOPTIONS", "-c x=1")]).unwrap();
            let values = [
                "host", "port", "user", "password", "dbname", "sslmode", "options",
            ]
            .map(|key| info.get(key).unwrap());
            assert_eq!(
                values,
                [
                    "db",
                    "6432",
                    "ann",
                    "p@s s",
                    "shop",
                    "verify-full",
                    "-c x=1"
                ]
            );
        }
    }

    #[test]
    fn several_hosts_sockets_and_ipv6_are_listed_in_order() {
        let servers = parse("postgresql://[::1]:1,%2Frun%2Fpg,b:3/d", &[])
            .unwrap()
            .servers(&Events::default())
            .unwrap();
        assert_eq!(
            servers
                .iter()
                .map(|server| (server.place.as_str(), server.is_socket))
                .collect::<Vec<_>>(),
            [("::1:1", false), ("/run/pg:5432", true), ("b:3", false)]
        );
    }

    #[test]
    fn a_malformed_string_is_not_repeated() {
        for text in [
            "postgres://u:s3cret/x@h/d",
            "postgres://u:12/s3cret@h",
            "postgres://u:s3cret",
            "mysql://u:s3cret@h",
            "password=a s3cret=b",
            "password='s3cret",
            "s3cret",
        ] {
            let error = parse(text, &[])
                .err()
                .unwrap_or_else(|| panic!("{text} parsed"));
            assert!(!error.to_string().contains("s3cret"), "{error}");
        }
    }
}
