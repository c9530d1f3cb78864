//! The subnet administrator's record of a multicast group. Reading it changes nothing.

use std::io;
use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

use totemiba::fabric::Binding;

use crate::umad::{Agent, MAD_BYTES, SA_CLASS, SA_CLASS_VERSION};

const METHOD_GET: u8 = 1;
const MCMEMBER_RECORD: u16 = 0x38;
const COMPONENT_MGID: u64 = 1;
const STATUS_NO_RECORDS: u16 = 0x0300;
/// Where the record starts, after the datagram's headers.
const RECORD_OFFSET: usize = 56;
const RETRY: Duration = Duration::from_millis(200);

/// Rates in Gb/s, indexed by InfiniBand's rate code, which starts at 2.
const RATES: [f32; 23] = [
    2.5, 10., 30., 5., 20., 40., 60., 80., 120., 14., 56., 112., 168., 25., 100., 200., 300., 28.,
    50., 400., 600., 800., 1200.,
];

/// The attributes that a group's creator has fixed for all members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    pub qkey: u32,
    pub mtu: u32,
    /// The rate, or `None` for a rate code that is newer than this program.
    pub gbps: Option<f32>,
}

impl Record {
    /// Reads the record, or `None` if the group does not exist. Retries for `limit`, because a
    /// subnet manager can be busy.
    pub fn read(binding: &Binding, mgid: Ipv6Addr, limit: Duration) -> io::Result<Option<Self>> {
        let deadline = Instant::now() + limit;
        loop {
            // Reopen for each try, because a standby that has taken over has another LID.
            let mut agent = Agent::open(binding)?;
            match agent.ask(&question(mgid)).and_then(Self::decode) {
                Err(_) if Instant::now() + RETRY < deadline => std::thread::sleep(RETRY),
                result => return result,
            }
        }
    }

    fn decode(answer: [u8; MAD_BYTES]) -> io::Result<Option<Self>> {
        match u16::from_be_bytes([answer[4], answer[5]]) {
            0 => {}
            STATUS_NO_RECORDS => return Ok(None),
            status => return Err(io::Error::other(format!("status {status:#06x}"))),
        }
        let record = &answer[RECORD_OFFSET..];
        // The two high bits of the MTU and rate bytes are a selector.
        let (mtu, rate) = (record[38] & 0x3f, usize::from(record[42] & 0x3f));
        Ok(Some(Self {
            qkey: u32::from_be_bytes([record[32], record[33], record[34], record[35]]),
            mtu: 128 << mtu.min(16),
            gbps: rate.checked_sub(2).and_then(|at| RATES.get(at)).copied(),
        }))
    }
}

fn question(mgid: Ipv6Addr) -> [u8; MAD_BYTES] {
    let mut mad = [0; MAD_BYTES];
    mad[..4].copy_from_slice(&[1, SA_CLASS, SA_CLASS_VERSION, METHOD_GET]);
    mad[16..18].copy_from_slice(&MCMEMBER_RECORD.to_be_bytes());
    mad[48..RECORD_OFFSET].copy_from_slice(&COMPONENT_MGID.to_be_bytes());
    mad[RECORD_OFFSET..][..16].copy_from_slice(&mgid.octets());
    mad
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(status: u16, mtu: u8, rate: u8) -> io::Result<Option<Record>> {
        let mut answer = [0; MAD_BYTES];
        answer[4..6].copy_from_slice(&status.to_be_bytes());
        answer[88..92].copy_from_slice(&[1, 2, 3, 4]);
        (answer[94], answer[98]) = (mtu, rate);
        Record::decode(answer)
    }

    #[test]
    fn an_answer_is_a_record_or_none_or_a_refusal() {
        let record = Record {
            qkey: 0x0102_0304,
            mtu: 2048,
            gbps: Some(40.),
        };
        assert_eq!(decode(0, 0x84, 0x87).unwrap(), Some(record));
        assert_eq!(decode(0x0300, 0, 0).unwrap(), None);
        assert!(decode(0x0001, 0x84, 0x87).is_err());
        for unknown in [0, 0xff] {
            assert_eq!(decode(0, unknown, unknown).unwrap().unwrap().gbps, None);
        }
    }
}
