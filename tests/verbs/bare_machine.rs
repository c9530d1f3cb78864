//! Runs first and alone, in a guest that has booted without RDMA, and leaves it complete.

use totemiba::fabric::Call;

use crate::guest::{self, SPARE, STEADY, wait_for};
use crate::path::probe;

#[test]
fn each_missing_piece_is_named_until_it_arrives() {
    assert_eq!(probe(STEADY), Err(Call::OpenChannel.failed(libc::ENOENT)));

    guest::run("modprobe --all crc32_generic rdma_rxe rdma_ucm");
    assert_eq!(probe(STEADY), Err(Call::OpenChannel.failed(libc::ENODEV)));

    guest::run("rdma link add rxe1 type rxe netdev eth1");
    wait_for("the first device", || probe(SPARE).ok());
    assert_eq!(probe(STEADY), Err(Call::Bind.failed(libc::ENODEV)));

    guest::run("rdma link add rxe0 type rxe netdev eth0");
    wait_for("the second device", || probe(STEADY).ok());
}
