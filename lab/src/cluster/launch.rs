//! Everything that decides how one daemon starts.

use std::ffi::OsStr;
use std::path::Path;

use super::{Config, Family, Install};
use crate::LinkLayer;
use crate::shell::quote;

#[derive(Clone, Debug)]
#[must_use]
pub struct Launch {
    pub install: Install,
    pub config: Config,
    preparation: Vec<String>,
    variables: Vec<String>,
    wrapper: String,
}

impl Launch {
    pub fn new(install: Install, config: Config) -> Self {
        Self {
            install,
            config,
            preparation: Vec::new(),
            variables: Vec::new(),
            wrapper: String::new(),
        }
    }

    /// Sets a variable, such as `LD_PRELOAD`, for the daemon alone.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push(format!("{name}={}", quote(value)));
        self
    }

    /// Runs a command, such as `ulimit -l 64`, in the shell that then becomes the daemon.
    pub fn after(mut self, command: &str) -> Self {
        self.preparation.push(command.to_owned());
        self
    }

    /// Starts the daemon through another program, such as `setpriv --bounding-set -ipc_lock`.
    pub fn through(mut self, wrapper: &str) -> Self {
        wrapper.clone_into(&mut self.wrapper);
        self
    }

    pub(super) fn script(&self, config_file: &Path, layer: LinkLayer) -> String {
        let (prefix, config_file) = (quote(self.install.prefix()), quote(config_file));
        let (variable, option) = match self.install.family() {
            Family::V3 => (String::new(), format!("-c {config_file}")),
            _ => (
                format!("COROSYNC_MAIN_CONFIG_FILE={config_file}"),
                // `-p` is the older releases' `sched_rr: no`, which OpenSM needs.
                if layer == LinkLayer::InfiniBand {
                    "-p"
                } else {
                    ""
                }
                .to_owned(),
            ),
        };
        let (wrapper, variables) = (&self.wrapper, self.variables.join(" "));
        let mut lines = vec![
            "set -e".to_owned(),
            self.install.environment(),
            // Its state directory is one of these, depending on how it was configured.
            format!("mkdir -p /var/lib/corosync {prefix}/var/lib/corosync {prefix}/var/run"),
        ];
        lines.extend_from_slice(&self.preparation);
        lines.push(format!(
            "exec {wrapper} env {variable} {variables} corosync -f {option} 2>&1"
        ));
        lines.join("\n")
    }
}
