//! Connection strings as libpq reads them: a URL or `key=value` pairs, then `PG*` variables, then
//! defaults, with passwords from `~/.pgpass`. No error here quotes the string.

mod files;
mod syntax;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;

use self::files::{service, stored_password};
use self::syntax::{malformed, parse_pairs, parse_url};
use super::require_auth::RequireAuth;
use crate::{Error, Events, Result};

/// A parameter that libpq knows.
struct Parameter {
    key: &'static str,
    /// The environment's variable that supplies it; empty if none does.
    variable: &'static str,
    /// It is handed to the driver as it is.
    is_direct: bool,
}

impl Parameter {
    /// One that the driver reads by itself.
    const fn direct(key: &'static str, variable: &'static str) -> Self {
        Self {
            key,
            variable,
            is_direct: true,
        }
    }

    /// One that we act on, or ignore.
    const fn own(key: &'static str, variable: &'static str) -> Self {
        Self {
            key,
            variable,
            is_direct: false,
        }
    }
}

/// Every parameter that is accepted.
const PARAMETERS: &[Parameter] = &[
    Parameter::own("host", "PGHOST"),
    Parameter::own("hostaddr", "PGHOSTADDR"),
    Parameter::own("port", "PGPORT"),
    Parameter::direct("dbname", "PGDATABASE"),
    Parameter::direct("user", "PGUSER"),
    Parameter::own("password", "PGPASSWORD"),
    Parameter::own("passfile", "PGPASSFILE"),
    Parameter::own("service", "PGSERVICE"),
    Parameter::direct("options", "PGOPTIONS"),
    Parameter::direct("application_name", "PGAPPNAME"),
    Parameter::own("fallback_application_name", ""),
    Parameter::own("connect_timeout", "PGCONNECT_TIMEOUT"),
    Parameter::own("client_encoding", ""),
    Parameter::own("sslmode", "PGSSLMODE"),
    Parameter::own("sslrootcert", "PGSSLROOTCERT"),
    Parameter::own("sslcert", "PGSSLCERT"),
    Parameter::own("sslkey", "PGSSLKEY"),
    Parameter::own("sslcrl", "PGSSLCRL"),
    Parameter::own("sslcertmode", "PGSSLCERTMODE"),
    Parameter::own("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    Parameter::own("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    Parameter::own("sslsni", "PGSSLSNI"),
    Parameter::direct("sslnegotiation", "PGSSLNEGOTIATION"),
    Parameter::own("gssencmode", "PGGSSENCMODE"),
    Parameter::direct("channel_binding", "PGCHANNELBINDING"),
    Parameter::own("target_session_attrs", "PGTARGETSESSIONATTRS"),
    Parameter::own("require_auth", "PGREQUIREAUTH"),
    Parameter::own("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    Parameter::direct("keepalives", ""),
    Parameter::direct("keepalives_idle", ""),
    Parameter::direct("keepalives_interval", ""),
    Parameter::own("keepalives_count", ""),
    Parameter::own("tcp_user_timeout", ""),
    // These change nothing without GSSAPI, encrypted keys, compression, or a protocol later than
    // 3.0.
    Parameter::own("krbsrvname", ""),
    Parameter::own("gsslib", ""),
    Parameter::own("gssdelegation", ""),
    Parameter::own("sslpassword", ""),
    Parameter::own("sslcompression", ""),
    Parameter::own("max_protocol_version", ""),
];

/// Looks up a variable of the environment.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The parameters of a connection. It has no `Debug` or `Display`, because it may hold a password.
#[derive(Clone)]
pub(super) struct Conninfo {
    parameters: BTreeMap<&'static str, String>,
    /// The folder in which libpq's files are looked for.
    home: Option<PathBuf>,
}

/// One of the servers that a connection string lists.
#[derive(Clone)]
pub(super) struct Server {
    /// The driver's settings, with this server's password.
    pub(super) config: Config,
    /// A name, an address, or the folder of a socket.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) require_auth: Option<RequireAuth>,
    /// It is reached by a Unix socket, and so without TLS.
    pub(super) is_socket: bool,
    /// Its host and port, for messages.
    pub(super) location: String,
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

/// `key='value' `, quoted as in a connection string, with a space to part it from the next.
pub(super) fn pair(key: &str, value: &str) -> String {
    format!(
        "{key}='{}' ",
        value.replace('\\', "\\\\").replace('\'', "\\'")
    )
}

/// An unknown key may be part of a password, so the error names it only if it looks like a key.
fn unknown_parameter(key: &str) -> Error {
    let is_key_byte = |byte: u8| byte.is_ascii_lowercase() || byte == b'_';
    if key.contains('_') && key.bytes().all(is_key_byte) {
        malformed(format!("`{key}` is not a known parameter"))
    } else {
        malformed("it has an unknown parameter")
    }
}

impl Conninfo {
    /// Reads a connection string, fills in what it leaves out, and checks the result.
    pub(super) fn parse(text: &str, environment: Environment) -> Result<Self> {
        let text = text.trim();
        let url = ["postgresql://", "postgres://"]
            .iter()
            .find_map(|scheme| text.strip_prefix(scheme));
        let mut info = Self {
            parameters: BTreeMap::new(),
            home: environment("HOME").map(PathBuf::from),
        };
        let given = url.map_or_else(|| parse_pairs(text), parse_url)?;
        // Of a key that is given twice, the last value counts.
        info.fill(given.into_iter().rev())?;
        let service_name = info.get("service").map(str::to_owned);
        if let Some(name) = service_name.or_else(|| environment("PGSERVICE")) {
            info.fill(service(&name, info.home.as_deref(), environment)?)?;
        }
        for Parameter { key, variable, .. } in PARAMETERS {
            if !variable.is_empty()
                && let Some(value) = environment(variable)
            {
                info.parameters.entry(key).or_insert(value);
            }
        }
        info.parameters.retain(|_, value| !value.is_empty());
        info.fill_defaults()?;
        if info.get("gssencmode") == Some("require") {
            return Err(Error::invalid("GSSAPI encryption is not supported"));
        }
        info.servers(&Events::default())?;
        info.server_kinds()?;
        Ok(info)
    }

    /// Adds the usual values of the parameters that are not set yet.
    fn fill_defaults(&mut self) -> Result<()> {
        let account = || {
            let user = nix::unistd::User::from_uid(nix::unistd::geteuid());
            user.ok()
                .flatten()
                .map(|user| user.name)
                .unwrap_or_default()
        };
        let user = self
            .parameters
            .entry("user")
            .or_insert_with(account)
            .clone();
        let application = self
            .get("fallback_application_name")
            .unwrap_or("pramen")
            .to_owned();
        self.fill([
            ("dbname".to_owned(), user),
            ("application_name".to_owned(), application),
            ("keepalives_idle".to_owned(), "30".to_owned()),
            ("keepalives_interval".to_owned(), "10".to_owned()),
            ("keepalives_count".to_owned(), "3".to_owned()),
        ])
    }

    /// Adds the parameters that are not set yet.
    fn fill(&mut self, pairs: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        for (key, value) in pairs {
            let Some(known) = PARAMETERS.iter().find(|known| known.key == key) else {
                return Err(unknown_parameter(&key));
            };
            self.parameters.entry(known.key).or_insert(value);
        }
        Ok(())
    }

    /// The value of the parameter `key`, if it is set.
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
        let config = self.driver_config()?;
        let count = self
            .items("host")
            .count()
            .max(self.items("hostaddr").count());
        let mut servers = (0..count)
            .map(|index| self.server(index, config.clone(), events))
            .collect::<Result<Vec<_>>>()?;
        if self.get("load_balance_hosts") == Some("random") {
            fastrand::shuffle(&mut servers);
        }
        Ok(servers)
    }

    /// The items of a parameter that is a list. One that is not set has a single, empty item.
    fn items(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).unwrap_or_default().split(',')
    }

    /// The driver's settings that are the same for every server.
    fn driver_config(&self) -> Result<Config> {
        let direct: String = PARAMETERS
            .iter()
            .filter(|parameter| parameter.is_direct)
            .filter_map(|parameter| Some(pair(parameter.key, self.get(parameter.key)?)))
            .collect();
        let mut config: Config = direct
            .parse()
            .map_err(|error| malformed(pramen_core::error::with_causes(&error)))?;
        if let seconds @ 1.. = self.number::<i64>("connect_timeout")?.unwrap_or(30) {
            config.connect_timeout(Duration::from_secs(seconds as u64));
        }
        if let Some(millis) = self.number("tcp_user_timeout")? {
            config.tcp_user_timeout(Duration::from_millis(millis));
        }
        if let Some(count) = self.number("keepalives_count")? {
            config.keepalives_retries(count);
        }
        Ok(config)
    }

    /// The server at `index` in the lists of hosts, addresses and ports.
    fn server(&self, index: usize, mut config: Config, events: &Events) -> Result<Server> {
        const USUAL_SOCKET_FOLDER: &str = "/var/run/postgresql";
        let port = match self
            .items("port")
            .nth(index)
            .or_else(|| self.items("port").next())
        {
            None | Some("") => 5432,
            Some(port) => port
                .parse::<u16>()
                .map_err(|_| malformed("the port is not a number"))?,
        };
        let item = |key| self.items(key).nth(index).filter(|item| !item.is_empty());
        let address = item("hostaddr");
        let named = item("host").or(address);
        let live_socket = || {
            [USUAL_SOCKET_FOLDER, "/run/postgresql", "/tmp"]
                .into_iter()
                .find(|folder| Path::new(&format!("{folder}/.s.PGSQL.{port}")).exists())
        };
        let host = named.or_else(live_socket).unwrap_or(USUAL_SOCKET_FOLDER);
        if let Some(address) = address {
            let address = address
                .parse()
                .map_err(|_| malformed("`hostaddr` is not an IP address"))?;
            config.hostaddr(address);
        }
        // The password file knows the usual socket as `localhost`.
        let is_usual_socket = named.is_none() || host == USUAL_SOCKET_FOLDER;
        let password_host = if is_usual_socket { "localhost" } else { host };
        if let Some(password) = self.password(password_host, port, events) {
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
            location: format!("{host}:{port}"),
        })
    }

    /// The password that was given, or else the password file's for this server.
    fn password(&self, host: &str, port: u16, events: &Events) -> Option<String> {
        if let Some(password) = self.get("password") {
            return Some(password.to_owned());
        }
        let path = self.file("passfile", ".pgpass")?;
        let wanted = [
            host,
            &port.to_string(),
            self.get("dbname")?,
            self.get("user")?,
        ];
        stored_password(&path, wanted, events)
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
                .map(|server| (server.location.as_str(), server.is_socket))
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
