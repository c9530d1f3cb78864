//! How a command ends.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Well = 0,
    Fault = 1,
    Usage = 2,
    NothingToExamine = 3,
    Denied = 4,
}

impl Exit {
    pub fn well_if(all_is_well: bool) -> Self {
        if all_is_well { Self::Well } else { Self::Fault }
    }
}

/// What is wrong, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub detail: String,
    pub remedy: String,
}

impl Problem {
    pub fn new(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            detail: detail.into(),
            remedy: remedy.into(),
        }
    }

    pub fn stop(self, exit: Exit) -> Stop {
        Stop {
            problem: self,
            exit,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", plain(&self.detail), plain(&self.remedy))
    }
}

/// Escapes control characters, so that text from a file or a daemon cannot drive the terminal or
/// forge a line.
pub fn plain(text: impl fmt::Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        match character.is_control() {
            true => escaped.extend(character.escape_debug()),
            false => escaped.push(character),
        }
    }
    escaped
}

/// The error of a command that could not run.
#[derive(Debug)]
pub struct Stop {
    pub problem: Problem,
    pub exit: Exit,
}

impl Stop {
    pub fn unreadable(path: &Path, error: &io::Error, remedy: &str) -> Self {
        let detail = format!("cannot read {}: {error}", path.display());
        match error.kind() {
            ErrorKind::PermissionDenied => {
                Problem::new(detail, "Run this as root.").stop(Exit::Denied)
            }
            _ => Problem::new(detail, remedy).stop(Exit::NothingToExamine),
        }
    }
}

/// The output of a command that ran, whatever it found.
pub struct Printout {
    pub text: String,
    pub exit: Exit,
}

impl Printout {
    pub fn of(result: &(impl Serialize + fmt::Display), json: bool, exit: Exit) -> Self {
        if json {
            return Self::json(result, exit);
        }
        let text = result.to_string();
        Self { text, exit }
    }

    pub fn json(result: &impl Serialize, exit: Exit) -> Self {
        let text = serde_json::to_string_pretty(result).expect("every key is a string") + "\n";
        Self { text, exit }
    }
}
