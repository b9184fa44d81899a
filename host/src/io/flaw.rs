//! Why a file was refused, before the error has its name.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use crate::base::{Error, Result};

pub enum Flaw {
    Wrong(String),
    /// Each remedy is a setting of [`super::ReadOptions`], and its value.
    Unclear(String, Vec<(&'static str, String)>),
}

pub type Outcome<T> = Result<T, Flaw>;

impl<T: Display> From<T> for Flaw {
    fn from(problem: T) -> Self {
        Self::Wrong(problem.to_string())
    }
}

impl Flaw {
    pub fn unclear<const N: usize>(problem: impl Into<String>, remedies: [(&'static str, &str); N]) -> Self {
        Self::Unclear(problem.into(), remedies.map(|(setting, value)| (setting, value.into())).into())
    }

    /// The flaw as that of one array or column of a file.
    pub fn within(self, name: &str) -> Self {
        match self {
            Self::Wrong(problem) => format!("`{}`: {problem}", name.escape_debug()).into(),
            unclear => unclear,
        }
    }

    /// The flaw that a reader which knows no name for its file has reported.
    pub fn of_unnamed(error: Error) -> Self {
        match error {
            Error::BadFile { problem, .. } => problem.into(),
            other => other.into(),
        }
    }

    pub fn of(self, path: &Path) -> Error {
        match self {
            Self::Wrong(problem) => Error::BadFile { path: path.into(), problem },
            Self::Unclear(problem, remedies) => Error::UnclearFile { path: path.into(), problem, remedies },
        }
    }
}

/// Runs a reader of which a part is another crate's, and may panic on a damaged file.
pub fn attempt<T>(path: &Path, read: impl FnOnce() -> Outcome<T>) -> Result<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    outcome.unwrap_or_else(|_| Err("it is damaged".into())).map_err(|flaw| flaw.of(path))
}
