//! The kernel's `ib_umad` device, which carries queries to the subnet administrator.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, poll};
use totemiba::fabric::Binding;

pub const MAD_BYTES: usize = 256;
pub const SA_CLASS: u8 = 3;
pub const SA_CLASS_VERSION: u8 = 2;

/// The size of `struct ib_user_mad_hdr`, which precedes each datagram.
const HEADER_BYTES: usize = 64;
const ANSWER_TIMEOUT_MS: u16 = 1000;
/// The queue pair of the general services, and its Q_Key.
const GSI_QPN: u32 = 1;
const GSI_QKEY: u32 = 0x8001_0000;
const DEFAULT_PARTITION: u16 = 0x7fff;

/// `struct ib_user_mad_reg_req2`. With no methods, an agent gets only answers.
#[repr(C, align(8))]
#[derive(Default)]
struct Registration {
    id: u32,
    qpn: u32,
    class: u8,
    class_version: u8,
    unused: [u8; 30],
}

nix::ioctl_readwrite!(register_agent, 0x1b, 4, Registration);

pub struct Agent {
    device: File,
    /// Addresses a datagram to the subnet administrator.
    header: [u8; HEADER_BYTES],
}

impl Agent {
    pub fn open(binding: &Binding) -> io::Result<Self> {
        let device = File::options()
            .read(true)
            .write(true)
            .open(find_device(binding)?)?;
        let mut registration = Registration {
            qpn: GSI_QPN,
            class: SA_CLASS,
            class_version: SA_CLASS_VERSION,
            ..Registration::default()
        };
        // SAFETY: the device is open, and the structure is the kernel's and outlives the call.
        unsafe { register_agent(device.as_raw_fd(), &mut registration) }?;

        let port = port_in_sysfs(binding);
        let mut header = [0; HEADER_BYTES];
        header[0..4].copy_from_slice(&registration.id.to_ne_bytes());
        header[8..12].copy_from_slice(&u32::from(ANSWER_TIMEOUT_MS).to_ne_bytes());
        header[20..24].copy_from_slice(&GSI_QPN.to_be_bytes());
        header[24..28].copy_from_slice(&GSI_QKEY.to_be_bytes());
        header[28..30].copy_from_slice(&read_number(&port.join("sm_lid"))?.to_be_bytes());
        header[30] = read_number(&port.join("sm_sl"))? as u8;
        header[56..58].copy_from_slice(&default_pkey_index(&port)?.to_ne_bytes());
        Ok(Self { device, header })
    }

    /// Sends a query and returns the answer. Fails with `ETIMEDOUT` after a second without one.
    pub fn ask(&mut self, question: &[u8; MAD_BYTES]) -> io::Result<[u8; MAD_BYTES]> {
        self.device
            .write_all(&[&self.header[..], question].concat())?;
        // The kernel reports a timeout, but not a send that has failed.
        let mut readable = [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)];
        if poll(&mut readable, 2 * ANSWER_TIMEOUT_MS)? == 0 {
            return Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
        }
        let mut reply = [0; HEADER_BYTES + MAD_BYTES];
        let len = self.device.read(&mut reply)?;
        match i32::from_ne_bytes([reply[4], reply[5], reply[6], reply[7]]) {
            0 if len == reply.len() => Ok(std::array::from_fn(|at| reply[HEADER_BYTES + at])),
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

pub fn port_in_sysfs(binding: &Binding) -> PathBuf {
    let (device, port) = (&binding.device_name, binding.port);
    format!("/sys/class/infiniband/{device}/ports/{port}").into()
}

fn find_device(binding: &Binding) -> io::Result<PathBuf> {
    for entry in fs::read_dir("/sys/class/infiniband_mad")? {
        let entry = entry?;
        let says = |file, wanted: &str| {
            fs::read_to_string(entry.path().join(file)).is_ok_and(|text| text.trim() == wanted)
        };
        // Skip the port's issmN device: opening it would announce a subnet manager.
        if entry.file_name().as_encoded_bytes().starts_with(b"umad")
            && says("ibdev", &binding.device_name)
            && says("port", &binding.port.to_string())
        {
            return Ok(Path::new("/dev/infiniband").join(entry.file_name()));
        }
    }
    Err(io::Error::from_raw_os_error(libc::ENOENT))
}

/// The subnet administrator is in the default partition, whichever one the path uses.
fn default_pkey_index(port: &Path) -> io::Result<u16> {
    for index in 0..=u16::MAX {
        if read_number(&port.join(format!("pkeys/{index}")))? & 0x7fff == DEFAULT_PARTITION {
            return Ok(index);
        }
    }
    Err(io::Error::from_raw_os_error(libc::ENOENT))
}

fn read_number(file: &Path) -> io::Result<u16> {
    let text = fs::read_to_string(file)?;
    match text.trim().strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16),
        None => text.trim().parse(),
    }
    .map_err(io::Error::other)
}
