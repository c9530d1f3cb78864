//! Brings a queue pair into service, and back into it after an error. A state change can wait for
//! the adapter's firmware, so the worker runs these functions.

use crate::fabric::{Fabric, QpState, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Revival {
    Unneeded,
    /// The queue pair went from SQE to RTS. Its outstanding sends complete as flushed.
    Resumed,
    /// The queue pair was reset, and has lost all its requests. Its number is the same.
    Reset,
}

pub(super) fn bring_up<F: Fabric>(fabric: &F, qp: &F::Qp) -> Result<()> {
    fabric.modify_qp(qp, QpState::Reset, QpState::Init)?;
    fabric.modify_qp(qp, QpState::Init, QpState::ReadyToReceive)?;
    fabric.modify_qp(qp, QpState::ReadyToReceive, QpState::ReadyToSend)
}

/// A `stalled` queue pair is reset whatever state it claims to be in.
pub(super) fn revive<F: Fabric>(fabric: &F, qp: &F::Qp, stalled: bool) -> Result<Revival> {
    match (fabric.qp_state(qp)?, stalled) {
        (QpState::ReadyToSend, false) => Ok(Revival::Unneeded),
        (QpState::SendError, false) => {
            fabric.modify_qp(qp, QpState::SendError, QpState::ReadyToSend)?;
            Ok(Revival::Resumed)
        }
        (state, _) => {
            fabric.modify_qp(qp, state, QpState::Reset)?;
            bring_up(fabric, qp)?;
            Ok(Revival::Reset)
        }
    }
}
