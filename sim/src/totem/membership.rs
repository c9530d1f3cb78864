//! Joins, consensus and the commit token.

use super::{Action, Body, Commit, Join, NodeId, Nodes, RingId, State, Timer, Token, Totem};

#[derive(Default)]
pub(super) struct Gathering {
    known: Nodes,
    failed: Nodes,
    /// The nodes whose joins named the same two sets as this node's.
    agreeing: Nodes,
    highest_ring_seq: u64,
    failed_to_receive: bool,
    commit: Commit,
    is_recovering: bool,
}

impl Gathering {
    fn candidates(&self) -> Nodes {
        self.known - self.failed
    }

    fn is_agreed(&self) -> bool {
        self.agreeing.includes(self.candidates())
    }
}

impl Totem {
    /// Starts a membership round. A node also starts this way.
    pub fn gather(&mut self) {
        self.state = State::Gather;
        self.gathering.known = self.gathering.known | Nodes::only(self.id);
        self.gathering.agreeing = Nodes::only(self.id);
        self.gathering.is_recovering = false;
        self.stop_timers(&[
            Timer::Token,
            Timer::Retransmit,
            Timer::Merge,
            Timer::Recovery,
        ]);
        self.start_timer(Timer::Consensus);
        self.send_join();
    }

    /// Leaves the ring, with a join that lists this node as failed.
    pub fn leave(&mut self) {
        if self.state != State::Stopped {
            self.gathering.failed = self.gathering.failed | Nodes::only(self.id);
            self.send_join();
        }
    }

    pub(super) fn send_join(&mut self) {
        let Gathering { known, failed, .. } = self.gathering;
        let join = Join {
            known,
            failed,
            ring_seq: self.ring.seq,
        };
        self.actions.push_back(Action::Multicast(Body::Join(join)));
        self.start_timer(Timer::Join);
    }

    pub(super) fn fail_to_receive(&mut self) {
        self.gathering.failed_to_receive = true;
        self.gathering.failed = self.gathering.failed | Nodes::only(self.id);
        self.gather();
    }

    pub(super) fn on_token_timeout(&mut self) {
        match self.state {
            State::Operational => self.actions.push_back(Action::TokenLost),
            State::Gather => self.on_consensus_timeout(),
            _ => (),
        }
        self.gather();
    }

    pub(super) fn on_consensus_timeout(&mut self) {
        if self.gathering.is_agreed() {
            // The commit token is overdue.
            self.gathering.agreeing = Nodes::only(self.id);
            self.start_timer(Timer::Token);
        } else {
            let silent = self.gathering.known - self.gathering.agreeing;
            self.gathering.failed = self.gathering.failed | silent;
            self.gather();
        }
    }

    /// Handles a multicast from another ring.
    pub(super) fn on_stranger(&mut self, node: NodeId) {
        let is_new = !self.gathering.known.contains(node);
        if self.state == State::Operational || self.state == State::Gather && is_new {
            self.gathering.known = self.gathering.known | Nodes::only(node);
            self.gather();
        }
    }

    pub(super) fn on_join(&mut self, sender: NodeId, join: Join) {
        self.gathering.highest_ring_seq = self.gathering.highest_ring_seq.max(join.ring_seq);
        let is_current = join.ring_seq >= self.ring.seq;
        let matters = match self.state {
            State::Operational => {
                !join.failed.contains(self.id) && (is_current || !self.members.contains(sender))
            }
            State::Commit | State::Recovery => {
                is_current && self.gathering.commit.members.contains(sender)
            }
            _ => true,
        };
        if !matters {
            return;
        }
        let learned = self.learn(sender, join);
        if learned || self.state != State::Gather {
            self.gather();
        } else if (join.known, join.failed) == (self.gathering.known, self.gathering.failed) {
            self.gathering.agreeing = self.gathering.agreeing | Nodes::only(sender);
            self.commit_if_agreed();
        }
    }

    /// Returns whether the join changes this node's view. Corosync also answers some joins that do
    /// not, but the resulting storms would take up most of a run.
    fn learn(&mut self, sender: NodeId, join: Join) -> bool {
        let view = &mut self.gathering;
        let is_old_news = view.known.includes(join.known) && view.failed.includes(join.failed);
        if is_old_news || view.failed.contains(sender) {
            return false;
        }
        let before = (view.known, view.failed);
        view.known = view.known | join.known;
        if join.failed.contains(self.id) {
            view.failed = view.failed | Nodes::only(sender);
        } else if self.members.contains(sender) {
            view.failed = view.failed | join.failed;
        }
        (view.known, view.failed) != before
    }

    fn commit_if_agreed(&mut self) {
        let view = &mut self.gathering;
        if !view.is_agreed() {
            return;
        }
        if std::mem::take(&mut view.failed_to_receive) {
            (view.known, view.failed) = (Nodes::only(self.id), Nodes::default());
        }
        if view.candidates().iter().next() == Some(self.id) {
            let seq = view.highest_ring_seq.max(self.ring.seq) + 4;
            let ring = RingId {
                representative: self.id,
                seq,
            };
            let members = view.candidates();
            self.enter_commit(Commit {
                token_seq: 0,
                ring,
                visited: 0,
                members,
            });
        }
    }

    fn enter_commit(&mut self, commit: Commit) {
        self.state = State::Commit;
        self.ring = commit.ring;
        self.order = Default::default();
        self.gathering.commit = Commit {
            visited: commit.visited + 1,
            ..commit
        };
        self.stop_timers(&[Timer::Join, Timer::Consensus]);
        self.start_timer(Timer::Retransmit);
        self.start_timer(Timer::Token);
        let next = commit.members.iter().find(|node| *node > self.id);
        self.actions.push_back(Action::SetTarget(
            next.unwrap_or(commit.ring.representative),
        ));
    }

    /// Whether a token is for this node. Corosync has no such check, and aborts on a second token.
    pub fn is_meant_for_us(&self, token: &Token, sender: NodeId) -> bool {
        let Commit { ring, members, .. } = self.gathering.commit;
        let next = members.iter().find(|node| *node > sender);
        token.ring != ring || next.unwrap_or(ring.representative) == self.id
    }

    /// Sends the commit token. Like corosync, it ignores the current state.
    pub fn on_target_set(&mut self) {
        self.gathering.commit.token_seq += 1;
        self.saved_token = Some(Body::Commit(self.gathering.commit));
        self.repeat_token();
        self.start_timer(Timer::Retransmit);
    }

    pub(super) fn on_commit(&mut self, commit: Commit) {
        let is_complete = commit.visited as usize == commit.members.count();
        match self.state {
            State::Gather
                if commit.members == self.gathering.candidates()
                    && commit.ring.seq > self.ring.seq =>
            {
                self.enter_commit(commit);
            }
            State::Commit if commit.ring.seq == self.ring.seq && is_complete => {
                self.state = State::Recovery;
                self.actions
                    .push_back(Action::SetRingSize(commit.members.count()));
                self.start_timer(Timer::Token);
                self.send_token(Body::Commit(Commit {
                    token_seq: commit.token_seq + 1,
                    ..commit
                }));
            }
            State::Recovery if self.is_representative() && !self.gathering.is_recovering => {
                self.gathering.is_recovering = true;
                self.start_timer(Timer::Recovery);
            }
            _ => (),
        }
    }

    pub(super) fn send_first_token(&mut self) {
        self.start_timer(Timer::Token);
        self.send_token(Body::Token(Token {
            ring: self.ring,
            ..Token::default()
        }));
    }

    pub(super) fn install(&mut self) {
        self.state = State::Operational;
        self.members = self.gathering.commit.members;
        (self.gathering.known, self.gathering.failed) = (self.members, Nodes::default());
        self.memberships.push((self.now, self.members));
    }
}
