//! The one error type.

use std::path::PathBuf;

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The device, and any index involved, can still be used afterwards.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    /// An argument cannot be used, or does not agree with another.
    #[error("{argument}: {problem}")]
    #[non_exhaustive]
    InvalidArgument { argument: &'static str, problem: String },

    /// An element of a matrix is refused.
    #[error("{argument}: row {row}, column {column} {problem}")]
    #[non_exhaustive]
    BadValue { argument: &'static str, row: usize, column: usize, problem: String },

    /// A size is past what the library supports.
    #[error("{what} is {found}, and the limit is {limit}")]
    #[non_exhaustive]
    LimitExceeded { what: &'static str, found: u64, limit: u64 },

    /// The device's memory, or the share of it that was allowed, is used up.
    #[error("out of device memory: {requested} more bytes were needed, with {in_use} in use")]
    #[non_exhaustive]
    OutOfMemory { requested: usize, in_use: usize },

    /// The device that was asked for cannot be used.
    #[error("cannot use the GPU: {problem}")]
    #[non_exhaustive]
    DeviceUnavailable { problem: String },

    /// The driver or the emulator reported a failure.
    #[error("{operation} failed: {problem}")]
    #[non_exhaustive]
    Device { operation: &'static str, problem: String },

    /// A file cannot be opened, read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: std::io::Error },

    /// A file does not hold what its name says.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    BadFile { path: PathBuf, problem: String },

    /// A file can be read in more than one way. Each remedy is a setting of [`crate::io::ReadOptions`], and a value for
    /// it.
    #[error("{}: {problem}; set {}", path.display(), either(remedies))]
    #[non_exhaustive]
    UnclearFile { path: PathBuf, problem: String, remedies: Vec<(&'static str, String)> },

    /// The progress callback asked to stop.
    #[error("cancelled")]
    Cancelled,
}

fn either(remedies: &[(&str, String)]) -> String {
    Vec::from_iter(remedies.iter().map(|(setting, value)| format!("`{setting}` to {value}"))).join(", or ")
}

impl Error {
    /// Stands for the path of a reader or a writer.
    pub(crate) const UNNAMED: &str = "the index";

    pub(crate) fn unnamed_io(cause: std::io::Error) -> Self {
        Self::Io { path: Self::UNNAMED.into(), cause }
    }

    pub(crate) fn in_file(mut self, name: &std::path::Path) -> Self {
        if let Self::Io { path, .. } | Self::BadFile { path, .. } = &mut self {
            *path = name.into();
        }
        self
    }

    pub(crate) fn invalid(argument: &'static str, problem: impl Into<String>) -> Self {
        Self::InvalidArgument { argument, problem: problem.into() }
    }

    /// Renumbers the row of an error that arose in a part that starts at `first_row`.
    pub(crate) fn in_part_from(mut self, first_row: usize) -> Self {
        if let Self::BadValue { row, .. } = &mut self {
            *row += first_row;
        }
        self
    }

    /// Restates an error about a copy of some of an argument's rows, given where each came from.
    pub(crate) fn about(mut self, name: &'static str, original_row: impl FnOnce(usize) -> usize) -> Self {
        if let Self::BadValue { argument, row, .. } = &mut self {
            (*argument, *row) = (name, original_row(*row));
        }
        self
    }
}

/// The outcome of a step that can be done without, or `None` if the device had no room for it.
pub fn unless_out_of_memory<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::OutOfMemory { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}
