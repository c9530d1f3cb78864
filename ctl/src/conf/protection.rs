//! Whether corosync would ask for protection, and with which key.

use std::env;
use std::path::PathBuf;

use totemiba::wire::totem::Dialect;

use super::syntax::Section;
use crate::outcome::Problem;

pub const KEY_BYTES_MIN: usize = 128;
const KEY_BYTES_MAX: usize = 1 << 20;

pub fn is_requested(
    totem: &Section,
    dialect: Dialect,
    default_secauth: bool,
) -> Result<bool, Problem> {
    let by_secauth = match totem.text("secauth") {
        Some("on") => true,
        Some("off") => false,
        _ => default_secauth,
    };
    let chosen = |key| {
        let name = totem.text(key).filter(|_| dialect != Dialect::V1);
        name.map_or(by_secauth, |name| name != "none")
    };
    match (chosen("crypto_cipher"), chosen("crypto_hash")) {
        (true, false) => Err(Problem::new(
            "there is a cipher but no hash",
            "Set crypto_hash, or crypto_cipher: none.",
        )),
        (_, hash) => Ok(hash),
    }
}

pub fn authkey(totem: &Section, dialect: Dialect) -> Result<Vec<u8>, Problem> {
    let named = totem.text("keyfile").map(PathBuf::from);
    if let Some(key) = totem.text("key").filter(|_| named.is_none()) {
        return Ok(key.into());
    }
    let by_environment = env::var_os("COROSYNC_TOTEM_AUTHKEY_FILE");
    let by_environment = by_environment.filter(|_| dialect != Dialect::V3);
    let file = named.or(by_environment.map(PathBuf::from));
    let file = file.unwrap_or("/etc/corosync/authkey".into());
    let reason = match totemiba::file::read(&file, KEY_BYTES_MAX) {
        Ok(key) if key.len() >= KEY_BYTES_MIN => return Ok(key),
        Ok(key) => format!("it has {} bytes of the {KEY_BYTES_MIN} needed", key.len()),
        Err(error) => error.to_string(),
    };
    Err(Problem::new(
        format!("cannot use the key {}: {reason}", file.display()),
        "Make it with corosync-keygen, copy it to every node, and check as root.",
    ))
}
