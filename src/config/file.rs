//! Reads a file without waiting for ever, and without filling the memory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// Reads a file of at most `limit` bytes. A pipe or a device is refused, as it may never answer. A
/// link to /dev/null is the usual way to blank a file, and so is read.
pub fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() && fs::canonicalize(path).ok() != Some("/dev/null".into()) {
        let text = "it is a pipe, a device or a directory, and not a file";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
    }
    read_from(File::open(path)?, limit)
}

/// Reads to the end, and fails as soon as there are more than `limit` bytes.
pub fn read_from(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let most = (limit as u64).saturating_add(1);
    if source.take(most).read_to_end(&mut bytes)? > limit {
        let text = format!("it is longer than the limit of {limit} bytes");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, text));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_itself_passes_and_one_byte_more_does_not() {
        assert_eq!(read_from(&b"four"[..], 4).unwrap(), b"four");
        let error = read_from(&b"four"[..], 3).unwrap_err();
        assert_eq!(error.to_string(), "it is longer than the limit of 3 bytes");
    }

    #[test]
    fn a_pipe_without_a_writer_is_refused() {
        let path = std::env::temp_dir().join(format!("totemiba-pipe-{}", std::process::id()));
        let made = std::process::Command::new("mkfifo").arg(&path).status();
        assert!(made.unwrap().success());
        let result = read(&path, 100);
        std::fs::remove_file(&path).unwrap();
        assert!(result.unwrap_err().to_string().starts_with("it is a pipe"));
        assert_eq!(read(Path::new("/dev/null"), 100).unwrap(), b"");
    }
}
