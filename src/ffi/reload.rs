//! Judges a reload of `transport: iba`, and applies it.

use super::configure::{Configured, new_session};
use super::reporter::{Reporter, Ring};
use super::worker::WorkerThread;
use crate::config::Alternate;
use crate::config::keys::reload_refusal;
use crate::config::setup::Setup;

/// The configuration that a ring runs with.
#[derive(Clone)]
pub(super) struct Running {
    configured: Configured,
    alternate: Option<Alternate>,
    /// Whether the glue has shown that it calls [`Self::apply`]. The first release's does not.
    applies_reloads: bool,
}

impl Running {
    pub fn new(configured: Configured, alternate: Option<Alternate>) -> Self {
        Self {
            configured,
            alternate,
            applies_reloads: false,
        }
    }

    /// What `new` would have the ring run with, or the reason why it cannot be applied.
    pub fn check(&self, new: &Configured) -> Result<Setup, String> {
        let mut keys = self.configured.needs_restart(new);
        if keys.is_empty() && !self.applies_reloads {
            keys = self.configured.host.needs_restart(&new.host);
        }
        if keys.is_empty() {
            return new.host.setup(new_session()?);
        }
        Err(reload_refusal(&keys))
    }

    /// Fails with the reason if some part has not been applied. The next reload tries that again.
    pub fn apply(
        &mut self,
        new: Configured,
        ring: &Ring,
        reporter: &Reporter,
    ) -> Result<(), String> {
        self.applies_reloads = true;
        let setup = self.check(&new)?;
        ring.set_preferred_path(new.settings.options().preferred_path);
        ring.resize(new.host.window_size, new.host.max_messages);
        self.configured = new;
        let keys = setup.config.keys;
        let has_key = keys.map_or(Ok(()), |it| ring.set_authkey(&it.authkey));
        has_key.and(self.set_alternate(setup.alternate, ring, reporter))
    }

    fn set_alternate(
        &mut self,
        alternate: Option<Alternate>,
        ring: &Ring,
        reporter: &Reporter,
    ) -> Result<(), String> {
        if alternate == self.alternate {
            return Ok(());
        }
        let services = ring.host();
        services.set_alternate(alternate.map(|it| it.configured_address));
        ring.remove_alternate();
        let added = alternate
            .zip(services.poller())
            .map(|(alternate, poller)| ring.add_alternate(alternate, WorkerThread::spawn(poller)?));
        self.alternate = alternate.filter(|_| added == Some(Ok(())));
        reporter.set_alternate(ring, self.alternate);
        let outcome = added.unwrap_or(Ok(()));
        outcome.map_err(|reason| format!("cannot add link 1: {reason}. Reload again"))
    }
}
