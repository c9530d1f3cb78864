//! The little that a guest needs before it can see the machine's own files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::kernel::KernelFiles;
use crate::{paths, tool};

const BOOT_MODULES: &[&str] = &[
    "virtio_pci",
    "virtio_console",
    "virtio_net",
    "virtio_rng",
    "9pnet_virtio",
    "9p",
    "overlay",
];

/// Builds the initramfs afresh, which is quicker than working out whether it is stale.
pub fn build(kernel: &KernelFiles) -> Result<PathBuf> {
    let tree = paths::cache().join(format!("initramfs-{}", kernel.release()));
    tool::fresh_dir(&tree)?;
    fs::create_dir(tree.join("bin"))?;
    fs::create_dir(tree.join("modules"))?;

    fs::copy("/bin/busybox", tree.join("bin/busybox"))
        .with_context(|| format!("cannot copy /bin/busybox; {}", tool::SETUP_HINT))?;
    fs::copy(paths::guest_source("init"), tree.join("init"))?;
    fs::copy(paths::guest_source("session"), tree.join("session"))?;
    fs::set_permissions(tree.join("init"), Permissions::from_mode(0o755))?;
    tool::compile_c(&[paths::guest_source("agent.c")], &tree.join("agent"), &[])?;
    for (position, file) in kernel.module_files(BOOT_MODULES)?.iter().enumerate() {
        // With --force, xz passes an uncompressed module through.
        let module = tool::filter(tool::command("xz").arg("-dc").arg("--force").arg(file), "")?;
        fs::write(tree.join(format!("modules/{position:02}.ko")), module)?;
    }

    let names = tool::run(tool::command("find").current_dir(&tree))?;
    let archive = tool::filter(
        tool::command("cpio")
            .current_dir(&tree)
            .args(["--create", "--format=newc", "--owner=0:0"]),
        &names,
    )?;
    let path = paths::cache().join(format!("initramfs-{}.cpio", kernel.release()));
    fs::write(&path, archive)?;
    Ok(path)
}
