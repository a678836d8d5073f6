//! Real worker processes on loopback.

use std::process::Child;

use nix::sys::signal::{Signal, kill};

use crate::{Sandbox, wait_for};

pub struct Worker {
    pub url: String,
    child: Child,
    _home: Sandbox,
}

impl Worker {
    /// In a folder of its own, with `configuration` as its `pramen.yaml`.
    pub fn start(configuration: &str, variables: &[(&str, &str)], arguments: &[&str]) -> Self {
        assert!(
            std::env::var("PRAMEN_CLUSTER_TOKEN").is_ok(),
            "scripts/test sets PRAMEN_CLUSTER_TOKEN"
        );
        let home = Sandbox::new();
        home.write("pramen.yaml", configuration);
        let arguments = if arguments.contains(&"--listen") {
            arguments
        } else {
            &[arguments, &["--listen", "127.0.0.1:0"]].concat()
        };
        let log = std::fs::File::create(home.path("log")).unwrap();
        let child = home
            .command(&["worker"])
            .args(arguments)
            .envs(variables.iter().copied())
            .stderr(log)
            .spawn()
            .unwrap();
        let log = || std::fs::read_to_string(home.path("log")).unwrap();
        wait_for("a worker", || log().contains('\n'));
        let url = log()
            .trim()
            .strip_prefix("listening on ")
            .unwrap_or_else(|| panic!("{}", log()))
            .to_owned();
        Self {
            url,
            child,
            _home: home,
        }
    }

    pub fn of(sandbox: &Sandbox) -> Self {
        Self::start("", &[("DATABASE_URL", &sandbox.url())], &[])
    }

    /// The same, with the variables of `sandbox` too, such as its keys for a bucket.
    pub fn with_variables_of(sandbox: &Sandbox) -> Self {
        let url = sandbox.url();
        let own = sandbox
            .environment
            .iter()
            .map(|(name, value)| (&**name, &**value));
        let variables: Vec<_> = own.chain([("DATABASE_URL", &*url)]).collect();
        Self::start("", &variables, &[])
    }

    pub fn signal(&self, signal: Signal) {
        kill(nix::unistd::Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// The statement that has a job use `workers`.
pub fn using<'a>(workers: impl IntoIterator<Item = &'a Worker>) -> String {
    format!(
        "SET pramen.workers = '{}';",
        workers
            .into_iter()
            .map(|worker| worker.url.as_str())
            .collect::<Vec<_>>()
            .join(",")
    )
}
