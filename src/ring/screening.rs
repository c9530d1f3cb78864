//! Keeps from the host the nodes that are heard in the group, but that no token can reach.
//!
//! Plaintext does not carry `mcastport`, so the joins of a node with another one look sound. Every
//! membership that includes it then fails at its commit token, for ever. A SIDR request tells: that
//! node's kernel refuses it. Only a refusal shuts a node out, and an answer lets it in again.
//!
//! - Where all peers are our own, a node that is no member is asked at once, and its messages wait
//!   for the answer. The ring never notices it.
//! - Each request destroys an upstream node's token queue pair. So where there can be such nodes,
//!   one is asked only after its messages have led to no ring for a while. If it sends joins, the
//!   request follows one closely, when the node is least likely to have a token.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::fabric::{CmEvent, Fabric, MTU_MAX, Result, Tag};
use crate::path::{Client, Context, Device, Failed, Resolver, Worker};
use crate::report::{DropCause, Notice};
use crate::time::Time;
use crate::wire::totem::{Member, NODES_MAX};

/// How long to wait for a SIDR reply.
const PATIENCE: Duration = Duration::from_millis(200);
/// The pause after a refusal doubles. The first may only mean that the node is opening its port.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A node that looks for a membership sends a join every 50 ms by default.
const JOIN_LIFETIME: Duration = Duration::from_millis(100);
/// A refusal no longer holds after this many requests in a row that got no reply at all.
const UNANSWERED_MAX: u8 = 3;

/// A message that can start a membership round.
pub(crate) struct Sighting<'a> {
    pub node: Member,
    /// The node's, on this path.
    pub address: IpAddr,
    pub is_member: bool,
    pub is_join: bool,
    pub message: &'a [u8],
}

struct Candidate {
    node: Member,
    first_heard: Time,
    last_heard: Time,
    /// The first and the last join since a ring formed.
    joins: Option<(Time, Time)>,
    /// It sent no join in a whole membership round, so it ignores this node.
    is_aloof: bool,
    standing: Standing,
    /// Its latest message, while they are kept from the host.
    held: Option<Vec<u8>>,
    is_due: bool,
    not_before: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Unknown,
    /// Its messages wait for the answer, but no longer than this.
    Awaited {
        until: Time,
    },
    Answered,
    Refusing {
        refusals: u8,
        unanswered: u8,
    },
}

impl Candidate {
    fn is_refusing(&self) -> bool {
        matches!(self.standing, Standing::Refusing { .. })
    }

    /// When the host may have its messages.
    fn release_time(&self) -> Option<Time> {
        match self.standing {
            Standing::Unknown | Standing::Answered => Some(Time::ZERO),
            Standing::Awaited { until } => Some(until),
            Standing::Refusing { .. } => None,
        }
    }

    fn is_admitted(&self, now: Time) -> bool {
        self.release_time().is_some_and(|time| now >= time)
    }

    /// Whether a request is worth the risk to an upstream node. An aloof or refusing one is outside
    /// our ring, so its token is not ours.
    fn may_be_asked(&self, now: Time) -> bool {
        self.is_refusing()
            || self.is_aloof
            || self
                .joins
                .is_some_and(|(_, last)| now < last + JOIN_LIFETIME)
    }
}

pub(crate) struct Screening<F: Fabric> {
    pub token_timeout: Duration,
    candidates: BTreeMap<IpAddr, Candidate>,
    resolver: Resolver<F>,
    /// The candidate that the resolver is working on.
    asked: Option<IpAddr>,
    /// Until then a commit token of ours may be on its way to an upstream node.
    committing_until: Time,
}

impl<F: Fabric> Screening<F> {
    pub fn new() -> Self {
        Self {
            token_timeout: Duration::ZERO,
            candidates: BTreeMap::new(),
            resolver: Resolver::new(Client::Screening),
            asked: None,
            committing_until: Time::ZERO,
        }
    }

    /// Whether the host may have the message now. If not, [`Self::release`] may yield it later.
    pub fn admit<W: Worker>(&mut self, cx: &mut Context<W>, seen: &Sighting<'_>) -> bool {
        let (now, token_timeout) = (cx.now, self.token_timeout);
        let spares_upstream = !cx.config.has_only_our_peers();
        let Some(candidate) = self.candidate(seen, !spares_upstream && !seen.is_member, now) else {
            return true;
        };
        candidate.last_heard = now;
        candidate.is_aloof &= !seen.is_join;
        let mut is_suspect = candidate.is_refusing() || candidate.is_aloof;
        if seen.is_join {
            // Members also send joins throughout the consensus timeout that follows a node's death.
            let allowance = if spares_upstream && seen.is_member {
                token_timeout * 9 / 4
            } else {
                token_timeout / 2
            };
            // A node that waits for its commit token is silent for one token timeout.
            let unbroken = candidate
                .joins
                .filter(|&(_, last)| now < last + token_timeout * 2);
            let first = unbroken.map_or(now, |(first, _)| first);
            candidate.joins = Some((first, now));
            is_suspect |= now >= first + allowance;
        }
        candidate.is_due |= is_suspect && now >= candidate.not_before;
        if candidate.is_admitted(now) {
            return true;
        }
        let copy = (seen.message.len() <= MTU_MAX).then(|| seen.message.to_vec());
        let lost = usize::from(copy.is_none()) + usize::from(candidate.held.is_some());
        cx.counters.drops.add(DropCause::Foreign, lost);
        candidate.held = copy;
        false
    }

    /// `None` if there is no reason to keep a record of the node, or no room.
    fn candidate(
        &mut self,
        seen: &Sighting<'_>,
        must_answer: bool,
        now: Time,
    ) -> Option<&mut Candidate> {
        // A node that has been silent for this long may have been restarted with other settings.
        let is_current = |it: &Candidate| now < it.last_heard + self.token_timeout * 4;
        if !self.candidates.get(&seen.address).is_some_and(is_current) {
            self.candidates.retain(|_, it| is_current(it));
            if seen.is_member && !seen.is_join || self.candidates.len() >= NODES_MAX {
                return None;
            }
            // The wait must end before nodes that have let it in already give up on a consensus.
            let until = now + MAX_PAUSE.min(self.token_timeout / 2);
            let candidate = Candidate {
                node: seen.node,
                first_heard: now,
                last_heard: now,
                joins: None,
                is_aloof: false,
                standing: match must_answer {
                    true => Standing::Awaited { until },
                    false => Standing::Unknown,
                },
                held: None,
                is_due: must_answer,
                not_before: now,
            };
            self.candidates.insert(seen.address, candidate);
        }
        self.candidates.get_mut(&seen.address)
    }

    pub fn is_refusing(&self, address: IpAddr) -> bool {
        self.candidates
            .get(&address)
            .is_some_and(Candidate::is_refusing)
    }

    /// A message that has waited and may now go to the host, with its sender's address.
    pub fn release(&mut self, now: Time) -> Option<(IpAddr, Vec<u8>)> {
        self.candidates.iter_mut().find_map(|(&address, it)| {
            let is_admitted = it.is_admitted(now);
            Some((address, it.held.take_if(|_| is_admitted)?))
        })
    }

    /// When [`Self::release`] will yield a message.
    pub fn release_deadline(&self) -> Option<Time> {
        let holding = self.candidates.values().filter(|it| it.held.is_some());
        holding.filter_map(Candidate::release_time).min()
    }

    /// The host has sent the first commit token of a ring.
    pub fn on_commit(&mut self, now: Time) {
        self.committing_until = now + self.token_timeout / 4;
    }

    /// A commit token has gone round, so the members are beyond doubt, and joins count anew.
    pub fn on_ring_formed<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        is_member: impl Fn(Member) -> bool,
    ) {
        self.candidates.retain(|_, it| {
            let was_silent =
                it.joins.take().is_none() && cx.now >= it.first_heard + self.token_timeout;
            it.is_aloof = was_silent && it.standing == Standing::Unknown;
            let is_settled = it.standing == Standing::Answered || !it.is_admitted(cx.now);
            !is_member(it.node) && (it.is_aloof || is_settled)
        });
        if self
            .asked
            .is_some_and(|it| !self.candidates.contains_key(&it))
        {
            self.abandon(cx);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        if !self.resolver.can_start() {
            return self.resolver.deadline(true);
        }
        self.next_due().map(|(_, time)| time)
    }

    /// When the last node that is kept out will be asked again, or let in unasked.
    pub fn last_deadline(&self) -> Option<Time> {
        let candidates = self.candidates.values();
        let waits = candidates.map(|it| it.release_time().unwrap_or(it.not_before));
        waits.chain(self.deadline()).max()
    }

    fn next_due(&self) -> Option<(IpAddr, Time)> {
        let due = self.candidates.iter().filter(|(_, it)| it.is_due);
        due.map(|(&address, it)| (address, it.not_before))
            .min_by_key(|&(_, time)| time)
    }

    pub fn tick<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, device: &mut Device<F>) {
        if self.deadline().is_none_or(|due| cx.now < due) {
            return;
        }
        if self.resolver.can_start() {
            self.asked = self.next_due().map(|(address, _)| address);
        }
        let is_committing = cx.now < self.committing_until;
        let is_harmless = |it: &Candidate| {
            cx.config.has_only_our_peers() || !is_committing && it.may_be_asked(cx.now)
        };
        let asked = self
            .asked
            .filter(|it| self.candidates.get(it).is_some_and(is_harmless));
        let result = match asked {
            None => return self.abandon(cx),
            Some(address) if self.resolver.can_start() => self.resolver.start(cx, device, address),
            Some(_) => self.resolver.tick(cx, device, PATIENCE),
        };
        if let Err(failed) = result {
            self.conclude(cx, Err(failed));
        }
    }

    pub fn has_tag(&self, tag: Tag) -> bool {
        self.resolver.has_tag(tag)
    }

    pub fn on_event<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        tag: Tag,
        event: CmEvent<F::Request>,
    ) {
        if let Some(result) = self.resolver.on_event(cx, tag, event) {
            self.conclude(cx, result.map(drop));
        }
    }

    pub fn on_resolution_requested<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        result: Result<()>,
    ) {
        if let Err(failed) = self.resolver.on_requested(cx, result) {
            self.conclude(cx, Err(failed));
        }
    }

    fn conclude<W: Worker>(&mut self, cx: &mut Context<W>, result: Result<(), Failed>) {
        let token_timeout = self.token_timeout;
        let Some((peer, candidate)) = self.take_asked() else {
            return;
        };
        let (standing, pause) = match (result, candidate.standing) {
            (Ok(()), before) => {
                if matches!(before, Standing::Refusing { refusals: 2.., .. }) {
                    cx.report(Notice::PeerAnswers { peer });
                }
                (Standing::Answered, token_timeout * 4)
            }
            (Err(failed), before) if failed.is_refusal() => {
                let refusals = match before {
                    Standing::Refusing { refusals, .. } => refusals.saturating_add(1),
                    _ => 1,
                };
                if refusals == 2 {
                    let port = cx.config.port;
                    cx.report(Notice::PeerRefuses { peer, port });
                }
                if candidate.held.take().is_some() {
                    cx.counters.drops.count(DropCause::Foreign);
                }
                let pause = FIRST_PAUSE * 2_u32.pow((refusals - 1).min(4).into());
                let unanswered = 0;
                (
                    Standing::Refusing {
                        refusals,
                        unanswered,
                    },
                    pause.min(MAX_PAUSE),
                )
            }
            // A failure to find a route leaves the refusal standing: no token would get there either.
            (
                Err(failed),
                Standing::Refusing {
                    refusals,
                    unanswered,
                },
            ) => match unanswered + u8::from(failed.is_unanswered()) {
                UNANSWERED_MAX => (Standing::Unknown, token_timeout),
                unanswered => (
                    Standing::Refusing {
                        refusals,
                        unanswered,
                    },
                    FIRST_PAUSE,
                ),
            },
            (Err(_), awaited @ Standing::Awaited { until }) if cx.now + FIRST_PAUSE < until => {
                candidate.is_due = true;
                (awaited, FIRST_PAUSE)
            }
            (Err(_), _) => (Standing::Unknown, token_timeout),
        };
        (candidate.standing, candidate.not_before) = (standing, cx.now + pause);
    }

    fn take_asked(&mut self) -> Option<(IpAddr, &mut Candidate)> {
        let address = self.asked.take()?;
        let candidate = self.candidates.get_mut(&address)?;
        (candidate.is_due, candidate.is_aloof) = (false, false);
        Some((address, candidate))
    }

    fn abandon<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.take_asked();
        self.resolver.abandon(cx);
    }

    /// The endpoint is being destroyed. The node that was being asked stays due.
    pub fn detach<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.asked = None;
        self.resolver.detach(cx);
    }
}
