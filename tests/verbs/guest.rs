//! The guest that the tests run in.

use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// On `eth0` and `rxe0`, which no test disturbs.
pub const STEADY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 77, 0, 1));
/// On `eth1` and `rxe1`, which tests take away and put back.
pub const SPARE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 77, 1, 1));
pub const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 77, 0, 1));

/// It ends a hung test; it measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn require() {
    assert!(
        env::var_os("TOTEMIBA_IN_LAB_GUEST").is_some(),
        "this test needs a lab guest: run `cargo test -p totemiba-lab --test verbs`"
    );
}

pub fn shell(script: &str) -> Command {
    require();
    let mut command = Command::new("sh");
    command.args(["-ec", script]);
    command
}

pub fn run(script: &str) {
    assert!(
        shell(script).status().unwrap().success(),
        "`{script}` failed"
    );
}

pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// The queues that drivers have mapped into this process.
pub fn mapped_queues() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.matches("/dev/infiniband/uverbs").count()
}

/// How many of this process's mappings have this size.
pub fn mappings_of(bytes: usize) -> usize {
    let size = format!(" {} kB", bytes / 1024);
    let smaps = fs::read_to_string("/proc/self/smaps").unwrap();
    let is_match = |line: &&str| line.starts_with("Size:") && line.ends_with(&size);
    smaps.lines().filter(is_match).count()
}

pub fn pinned_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("VmPin:"))
        .unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// Whether the kernel's IP layer is in [`GROUP`], as it is while some id is.
pub fn is_in_group() -> bool {
    let listing = shell("ip maddress").output().unwrap().stdout;
    String::from_utf8_lossy(&listing).contains(&GROUP.to_string())
}
