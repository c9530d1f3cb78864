//! The lab's faults and switches do what they say. Other scenarios prove nothing if they do not.

use std::fs;

use anyhow::Result;
use totemiba_lab::wait::{self, Check};
use totemiba_lab::{Fault, Guest, Kernel, Lab, Piece};

/// Whether a ping from `from` to `to` is answered.
fn pings(from: &Guest, to: &Guest, fabric: u8, seconds: u32) -> Result<bool> {
    let address = to.port(fabric).address();
    let ping = from.output(&format!("busybox ping -c 1 -W {seconds} {address}"))?;
    Ok(ping.status.success())
}

fn expect_output(guest: &Guest, script: &str, wanted: &str) -> Result<()> {
    wait::until(&format!("`{script}` to print {wanted:?}"), || {
        let output = guest.run(script)?;
        Ok(Check::that(output.contains(wanted), || output))
    })
}

fn expect_drops(lab: &Lab, more_than: u64) -> Result<()> {
    wait::until("the fault to drop frames", || {
        let dropped = lab.dropped_frames()?;
        Ok(Check::that(dropped > more_than, || {
            format!("{dropped} so far")
        }))
    })
}

#[test]
fn faults_hit_only_what_they_name() -> Result<()> {
    let lab = Lab::named("lab-faults").guests(2).fabrics(2).boot()?;
    let (one, two) = (lab.guest(1), lab.guest(2));
    let capture = one.port(0).capture()?;
    let empty_capture = fs::metadata(&capture)?.len();
    assert!(pings(one, two, 0, 60)?);
    assert!(fs::metadata(&capture)?.len() > empty_capture);

    lab.inject(Fault::on_fabric(0).from(1).to(2))?;
    assert!(!pings(one, two, 0, 1)?);
    assert!(pings(one, two, 1, 60)?);
    expect_drops(&lab, 0)?;
    lab.heal()?;

    lab.inject(Fault::on_fabric(0).multicast_only())?;
    assert!(pings(one, two, 0, 60)?);
    assert_eq!(lab.dropped_frames()?, 0);
    let _sender = one.spawn("mckey", "exec mckey -s -m 239.77.9.9 -b 10.77.0.1 -C 10")?;
    expect_drops(&lab, 9)?;
    lab.heal()?;

    lab.inject(Fault::on_fabric(0).from(1).percent(50))?;
    one.run("busybox ping -q -c 100 -i 0.01 -W 1 10.77.0.2")?;
    assert!((10..90).contains(&lab.dropped_frames()?));
    lab.heal()?;

    two.port(1).pull_cable()?;
    expect_output(two, "cat /sys/class/net/eth1/carrier", "0")?;
    assert!(pings(one, two, 0, 60)?);

    two.halt()?;
    assert!(!pings(one, two, 0, 1)?);
    Ok(())
}

#[test]
fn a_guest_can_be_given_its_pieces_one_by_one() -> Result<()> {
    let lab = Lab::named("lab-pieces")
        .kernel(Kernel::V6_12)
        .link_mtu(1500)
        .without(1, Piece::Module)
        .without(1, Piece::Address)
        .without(1, Piece::Carrier)
        .boot()?;
    let guest = lab.guest(1);
    assert!(guest.run("uname -r")?.starts_with("6.12."));
    assert!(!guest.output("ibv_devinfo")?.status.success());
    assert!(!guest.run("cat /proc/modules")?.contains("ib_core"));

    guest.supply(Piece::Module)?;
    assert_eq!(guest.run("ls /sys/class/infiniband")?, "");
    guest.supply(Piece::Device)?;
    expect_output(guest, "ibv_devinfo", "PORT_DOWN")?;
    guest.supply(Piece::Carrier)?;
    expect_output(guest, "ibv_devinfo", "PORT_ACTIVE")?;
    expect_output(guest, "ibv_devinfo | grep active_mtu", "1024")?;
    assert!(!guest.run("ibv_devinfo -v")?.contains("10.77.0.1"));
    guest.supply(Piece::Address)?;
    expect_output(guest, "ibv_devinfo -v", "10.77.0.1")?;

    guest.write_file("/etc/lab/greeting", "hello")?;
    let output = guest.output("cat /etc/lab/greeting; echo sorry >&2; exit 3")?;
    assert_eq!(output.status.code(), Some(3));
    assert_eq!((&*output.stdout, &*output.stderr), ("hello", "sorry\n"));
    Ok(())
}
