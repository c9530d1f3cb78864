//! Environment variables that pick one of a few values.

use anyhow::{Context, Result};

/// The choice whose name `variable` holds, or the first if it is not set.
pub fn from_env<T: Copy>(variable: &str, choices: &[T], name: fn(T) -> &'static str) -> Result<T> {
    let Some(wanted) = std::env::var_os(variable) else {
        return Ok(choices[0]);
    };
    let mut choices = choices.iter().copied();
    let names: Vec<_> = choices.clone().map(name).collect();
    choices
        .find(|&choice| wanted == name(choice))
        .with_context(|| format!("{variable} is {wanted:?}, but must be one of {names:?}"))
}
