//! The driver's calls for a host that runs knet, and lets RDMA carry what it can.
//!
//! Such a driver lives as long as the host. It always follows the host's ring, so that a reload can
//! open or close RDMA at any time.

use std::time::Duration;

use super::beside::Beside;
use super::driver::Driver;
use super::host::Host;
use super::outbound::Outgoing;
use super::selector::{Selector, Via};
use super::state::Ring;
use crate::config::{Config, Options, Sizes};
use crate::path::Worker;
use crate::time::Time;
use crate::wire::totem::{Dialect, Kind};

impl<W: Worker, H: Host> Driver<W, H> {
    /// A driver with RDMA closed. The host shows it what it sends with [`Self::offer`], and what
    /// knet brings with [`Self::admit_from_knet`]. It sets no token target and no ring size.
    pub fn beside_knet(host: H, net_mtu: u32) -> Self {
        let selector = Selector::new(host.now());
        Self::closed(host, net_mtu, false, Some(selector))
    }

    /// Starts to look for the port and the members, and blocks on nothing. Fails with the reason if
    /// RDMA is open already, or frames cannot be protected as asked.
    pub fn open_rdma(
        &self,
        config: Config,
        options: Options,
        failback_delay: Duration,
        worker: W,
    ) -> Result<(), String> {
        let (sizes, host) = (Sizes::beside_knet(&config), self.host());
        let (ports, now) = (vec![(worker, host.local_address(0))], host.now());
        let timeout = host.token_timeout();
        let mut ring = Ring::new(config, options, None, &sizes, ports, timeout, now)?;
        let mut selector = self.parked().take().ok_or("RDMA is open already")?;
        selector.set_failback_delay(failback_delay);
        ring.beside = Some(Box::new(Beside::new(selector, now)));
        self.run(ring, now);
        Ok(())
    }

    /// Sends nothing more by RDMA until it has been closed and opened. A callback may call this.
    pub fn suspend_rdma(&self) {
        self.call(Ring::begin_closing);
    }

    /// Leaves the port to the worker, which ends by itself. Only the loop may call this, never a
    /// callback.
    pub fn close_rdma(&self) {
        self.suspend_rdma();
        self.send_token_for_knet(self.call(Ring::take_token_for_knet).flatten());
        if let Some(mut ring) = self.stop() {
            ring.routing.post();
            *self.parked() = ring.beside.take().map(|it| it.selector);
            ring.close(W::detach);
        }
    }

    /// Takes a message that the host sends. Returns false if knet must send it.
    pub fn offer(&self, kind: Outgoing, message: &[u8]) -> bool {
        if let Some(selector) = &mut *self.parked() {
            // With RDMA closed, the selector decides nothing by the time.
            selector.route(kind, message, Time::ZERO);
            return false;
        }
        self.call(|ring| ring.offer(kind, message, || self.host().now())) == Some(true)
    }

    /// Takes a message that knet has brought. Returns false if the host must not be given it.
    pub fn admit_from_knet(&self, message: &[u8]) -> bool {
        match Dialect::V3.kind(message) {
            Kind::RegularToken => {
                if let Some(selector) = &mut *self.parked() {
                    return selector.admit_token(message, Via::Knet, Time::ZERO);
                }
                self.call(|ring| ring.admit_token_from_knet(message)) != Some(false)
            }
            // A node's last data must come before the join by which it leaves, as it would on knet.
            Kind::Join => {
                self.receive_flush();
                true
            }
            Kind::Other if Dialect::V3.is_hold_cancel(message) => {
                self.inspect(|ring| Some(ring.beside.as_ref()?.selector.admits_hold_cancel()))
                    .flatten()
                    != Some(false)
            }
            Kind::Data | Kind::Other => true,
        }
    }
}
