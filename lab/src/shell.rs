//! Building the shell commands that guests run.

use std::ffi::OsStr;

/// `word` as one word of a shell command.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    shell_words::quote(&word.as_ref().to_string_lossy()).into_owned()
}

/// A shell command made of exactly these words.
pub fn join(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}
