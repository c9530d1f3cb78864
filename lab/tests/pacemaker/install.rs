//! Puts Debian's Pacemaker into guests. Its packages are only unpacked, because installing them
//! would start Pacemaker, and Debian's corosync, on the machine itself.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use totemiba_lab::shell::quote;
use totemiba_lab::{Lab, Node, debian};

/// With the libraries that the lab's own packages do not bring.
const PACKAGES: &str = "pacemaker pacemaker-cli-utils pacemaker-common libcib27 libcrmcluster29 \
    libcrmcommon34 libcrmservice28 liblrmd28 libpacemaker1 libpe-rules26 libpe-status28 \
    libstonithd26 libdbus-1-3 libltdl7 libncurses6 libpils2 libxslt1.1";

/// Returns an archive of their files, which is made on first use.
pub fn fetch() -> Result<PathBuf> {
    let packages = || Ok(PACKAGES.split_whitespace().map(str::to_owned).collect());
    let pack = |tree: &Path| {
        let script = "cp -a lib/x86_64-linux-gnu usr/lib
            tar -cf files.tar usr/lib usr/sbin usr/share/pacemaker";
        let status = Command::new("sh")
            .args(["-ec", script])
            .current_dir(tree)
            .status()?;
        ensure!(status.success(), "cannot pack its files");
        Ok(())
    };
    let root = debian::unpacked("pacemaker", packages, pack)
        .context("cannot get Pacemaker; try `apt-get update`")?;
    Ok(root.join("files.tar"))
}

/// With the node's own corosync libraries, and a CIB that has one resource.
pub fn into(lab: &Lab, node: &Node, archive: &Path) -> Result<()> {
    let (archive, libraries) = (quote(archive), quote(node.launch().install.library_dir()));
    let log = quote(lab.dir().join("resource.log"));
    let agent = quote(include_str!("agent.sh").replace("@LOG@", &log));
    let cib = quote(include_str!("cib.xml"));
    node.run(&format!(
        "tar -C / -xf {archive} --no-same-owner --keep-directory-symlink
        cp -a {libraries}/lib*.so.* /usr/lib/x86_64-linux-gnu
        grep -q ^haclient: /etc/group || echo haclient:x:189: >> /etc/group
        grep -q ^hacluster: /etc/passwd || echo hacluster:x:189:189::/:/bin/false >> /etc/passwd
        rm -rf /var/lib/pacemaker
        mkdir -p /usr/lib/ocf/resource.d/lab /var/lib/pacemaker/cib /var/lib/pacemaker/cores \
            /var/lib/pacemaker/pengine /var/log/pacemaker
        printf %s {agent} > /usr/lib/ocf/resource.d/lab/witness
        chmod +x /usr/lib/ocf/resource.d/lab/witness
        printf %s {cib} > /var/lib/pacemaker/cib/cib.xml
        chown -R hacluster:haclient /var/lib/pacemaker /var/log/pacemaker
        pacemakerd --version"
    ))
    .map(drop)
}
