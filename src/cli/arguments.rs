//! The command line's grammar. The doc comments of commands and arguments here are their `--help`.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand, ValueEnum};

use super::exit_code::{DESCRIPTIONS, Description};

const EXAMPLES: &str = "\
Examples:
  pramen                                   explore at a prompt
  pramen sql -c \"FROM 'in/*.csv' LIMIT 5\"  look at some files
  pramen sql -f job.sql --dry-run          see what a job would do and cost
  pramen sql -f job.sql --set day=2030-03-04 --report runs.jsonl
  pramen sql -f job.sql --watch 10s        keep loading new files";

/// The end of `--help`: the examples, and the exit codes.
fn long_help() -> String {
    let mut help = format!("{EXAMPLES}\n\nExit codes:");
    for Description {
        codes,
        class,
        meaning,
    } in DESCRIPTIONS
    {
        help += &format!("\n  {codes:10}{class:17}{meaning}");
    }
    help
}

/// SQL over files, with language models, into PostgreSQL.
///
/// With no command, opens a prompt, or runs the job that is piped in.
#[derive(Parser)]
#[command(name = "pramen", version, after_help = EXAMPLES, after_long_help = long_help())]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) command: Option<Command>,
    /// The configuration [default: ./pramen.yaml, if it is there]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Where the ledger, spools and checkpoint logs are kept
    #[arg(long, global = true, value_name = "DIR", default_value = ".pramen")]
    pub(super) state_dir: PathBuf,
    /// How progress, notices and errors are written to standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "pretty")]
    pub(super) log_format: LogFormat,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run a job
    #[command(after_help = EXAMPLES, after_long_help = long_help())]
    Sql(SqlArguments),
    #[command(flatten)]
    Maintenance(Maintenance),
    /// Work for jobs that list this process in pramen.workers
    #[cfg(feature = "cluster")]
    #[command(after_help = "The workers and the job need the same token in $PRAMEN_CLUSTER_TOKEN.")]
    Worker {
        /// An IP address and a port; off loopback, it needs TLS
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7001")]
        listen: std::net::SocketAddr,
        /// The certificate and its chain, as PEM
        #[arg(long, value_name = "FILE", requires = "tls_key")]
        tls_cert: Option<PathBuf>,
        /// Its private key, as PEM
        #[arg(long, value_name = "FILE", requires = "tls_cert")]
        tls_key: Option<PathBuf>,
    },
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(pramen completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub(super) enum Maintenance {
    /// Finish what crashed runs left: prepared transactions, private tables and unpublished files
    Recover {
        #[command(flatten)]
        on: Databases,
    },
    /// List the runs that have committed, and whether each can be undone
    Runs {
        #[command(flatten)]
        on: Databases,
        /// How the list is written to standard output
        #[arg(long, default_value = "table")]
        format: Format,
    },
    /// Undo a run, and rewind its checkpoints
    Rollback {
        /// As in `pramen runs`, or in the run's report
        run_id: String,
        #[command(flatten)]
        on: Databases,
        /// Show what would be undone, and any conflicts, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Go past conflicts, and so lose the later changes to the run's rows
        #[arg(long)]
        force: bool,
    },
    /// Move or prune the answers that models have given
    Ledger {
        /// The database that holds the ledger [default: the configured ledger, else the file in the
        /// state folder]
        #[arg(long, global = true, value_name = "URL")]
        database: Option<String>,
        #[command(subcommand)]
        action: LedgerAction,
    },
}

#[derive(Args)]
pub(super) struct Databases {
    /// A database to work on [default: the configured ones, else $DATABASE_URL]
    #[arg(long = "database", value_name = "URL")]
    pub(super) addresses: Vec<String>,
}

#[derive(Subcommand)]
pub(super) enum LedgerAction {
    /// Write every answer to a new SQLite file
    Export { file: PathBuf },
    /// Add the answers of an exported file, or of another ledger.sqlite
    Import { file: PathBuf },
    /// Remove the answers that meet every condition given; they are bought again if they are needed
    #[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
    Prune {
        /// Bought longer ago than this, such as 90d
        #[arg(long, group = "what", value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
        /// Given by this model, as its provider names it
        #[arg(long, group = "what", value_name = "NAME")]
        model: Option<String>,
        /// Instead, give up a submitted batch that cannot be collected
        #[arg(long, group = "what", value_name = "ID")]
        #[arg(conflicts_with_all = ["older_than", "model"])]
        batch: Option<String>,
    },
}

#[derive(Args, Default)]
#[command(group = clap::ArgGroup::new("job").required(true))]
pub(super) struct SqlArguments {
    /// The file that holds the job, or - for standard input. Several run as one job, in their order
    #[arg(short, long = "file", value_name = "FILE", group = "job")]
    pub(super) files: Vec<PathBuf>,
    /// The job itself
    #[arg(
        short,
        long,
        value_name = "SQL",
        group = "job",
        allow_hyphen_values = true
    )]
    pub(super) command: Option<String>,
    /// The value of $NAME, in place of the environment's
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = ParameterParser)]
    pub(super) parameters: Vec<(String, String)>,
    /// How query results are written to standard output
    #[arg(long, default_value = "table")]
    pub(super) format: Format,
    /// Append a line of JSON to this file for each run
    #[arg(long, value_name = "FILE")]
    pub(super) report: Option<PathBuf>,
    /// Show what would be read, written and bought, and do none of it
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Repeat the job, with this long between passes, such as 10s
    #[arg(long, value_name = "INTERVAL", value_parser = humantime::parse_duration)]
    #[arg(conflicts_with = "dry_run")]
    pub(super) watch: Option<Duration>,
    /// Show no progress; notices and errors still appear
    #[arg(short, long)]
    pub(super) quiet: bool,
}

/// How query results are written to standard output.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Ndjson,
}

/// How everything else is written to standard error.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    #[default]
    Pretty,
    Json,
}

/// Parses `NAME=VALUE`. Unlike clap's own parsers, it does not repeat a wrong argument, which may
/// be a secret.
#[derive(Clone)]
struct ParameterParser;

impl TypedValueParser for ParameterParser {
    type Value = (String, String);

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let pair = text
            .to_str()
            .and_then(|text| text.split_once('='))
            .filter(|(name, _)| is_parameter_name(name));
        pair.map(|(name, value)| (name.to_owned(), value.to_owned()))
            .ok_or_else(|| clap::Error::raw(ErrorKind::InvalidValue, "--set takes NAME=VALUE\n"))
    }
}

/// Whether `name` may be given a value, for `$name` in a job.
pub(super) fn is_parameter_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}
