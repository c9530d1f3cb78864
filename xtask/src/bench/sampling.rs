//! Samples a whole guest with `perf`, and sorts the samples by what the CPU was doing.

use std::process::Command;

use anyhow::{Result, ensure};
use totemiba_lab::Guest;
use totemiba_lab::dialogue::Machine;
use totemiba_lab::shell::quote;

use crate::run;

const TRANSPORT: &str = "the transport and its libraries";
const COPIES: &str = "copying in the C library";
const CIPHER: &str = "the cipher";
const HOST: &str = "the rest of the process";
const NETWORK: &str = "kernel, the software adapter and network";
const KERNEL: &str = "kernel, other";
const CLIENT: &str = "the client, with its system calls";

/// Parts of function and library names. Only Rust's have `::`.
const TRANSPORT_MARKS: [&str; 8] = [
    "::",
    "totemiba",
    "totemudp",
    "totemknet",
    "_event_fn",
    "libibverbs",
    "librxe",
    "libknet",
];
const COPY_MARKS: [&str; 2] = ["memcpy", "memmove"];
const CIPHER_MARKS: [&str; 5] = [
    "libcrypto",
    "libnss3",
    "libnssutil",
    "libsoftokn",
    "libfreebl",
];
const NETWORK_MARKS: [&str; 9] = [
    " rxe_",
    " sib_",
    " rvt_",
    " ipoib_",
    " ib_uverbs_",
    " udp_",
    " net_rx_action",
    " net_tx_action",
    " vring_interrupt",
];

/// Each part's percentage of the time that `guest` is busy while `work` runs.
pub fn busy_shares(
    guest: &Guest,
    work: &dyn Fn() -> Result<()>,
) -> Result<[(&'static str, f64); 7]> {
    let [data, symbols] = ["perf.data", "kallsyms"].map(|file| guest.dir().join(file));
    let script = format!(
        "perf record --quiet --all-cpus -g --no-buildid --no-bpf-event -e cpu-clock -F 400 \
         -o /run/perf.data -- sh -c 'echo sampling; read line'
         cp /run/perf.data {}; [ -e {1} ] || cat /proc/kallsyms > {1}; echo done",
        quote(&data),
        quote(&symbols)
    );
    let perf = guest.start("perf", &script)?;
    perf.hear()?;
    work()?;
    perf.say("stop")?;
    perf.hear()?;

    let mut script = Command::new("perf");
    script.args([
        "script",
        "--force",
        "--no-inline",
        "--fields",
        "comm,ip,sym,dso",
    ]);
    script
        .arg("--input")
        .arg(data)
        .arg("--kallsyms")
        .arg(symbols);
    let parts: Vec<_> = run::output(&mut script)?
        .split("\n\n")
        .filter_map(part)
        .collect();
    ensure!(!parts.is_empty(), "perf took no sample");
    Ok(
        [TRANSPORT, COPIES, CIPHER, HOST, NETWORK, KERNEL, CLIENT].map(|name| {
            let count = parts.iter().filter(|&&part| part == name).count();
            (name, 100.0 * count as f64 / parts.len() as f64)
        }),
    )
}

/// A sample is the command, and then the call chain from the inside out. `None` if the guest was
/// idle, or busy with the measurement.
fn part(sample: &str) -> Option<&'static str> {
    let (command, chain) = sample.trim().split_once('\n')?;
    let (place, library) = chain.lines().next()?.trim().rsplit_once(" (")?;
    // A directory may well be named after us.
    let innermost = format!("{place} {}", library.rsplit('/').next()?);
    let has = |text: &str, marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
    let in_kernel = place.starts_with("ffff");
    Some(match command.trim() {
        "perf" | "lab-agent" => return None,
        _ if in_kernel && has(chain, &NETWORK_MARKS) => NETWORK,
        "swapper" => return None,
        client if client.starts_with("cpg_bench") => CLIENT,
        _ if in_kernel => KERNEL,
        _ if has(&innermost, &CIPHER_MARKS) => CIPHER,
        _ if has(&innermost, &TRANSPORT_MARKS) => TRANSPORT,
        _ if has(&innermost, &COPY_MARKS) => COPIES,
        _ => HOST,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_sorted_by_its_command_and_its_call_chain() {
        let copy = "ffffffff81000010 memcpy ([kernel.kallsyms])";
        let receive = &format!("{copy}\n\tffffffffc0000010 rxe_rcv ([kernel.kallsyms])");
        for (command, chain, expected) in [
            ("swapper", copy, None),
            ("swapper", receive, Some(NETWORK)),
            ("cpg_bench", receive, Some(NETWORK)),
            ("cpg_bench", copy, Some(CLIENT)),
            ("corosync", copy, Some(KERNEL)),
            (
                "corosync",
                "10 [unknown] (/lib/libcrypto.so.3)",
                Some(CIPHER),
            ),
            (
                "corosync",
                "10 core::fmt::write (/sbin/corosync)",
                Some(TRANSPORT),
            ),
            ("corosync", "10 __memmove_sse2 (/libc.so)", Some(COPIES)),
            ("corosync", "10 main (/totemiba/corosync)", Some(HOST)),
        ] {
            assert_eq!(
                part(&format!("{command} \n\t{chain}\n")),
                expected,
                "{chain}"
            );
        }
    }
}
