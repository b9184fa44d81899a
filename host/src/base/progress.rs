//! Reporting on long work, and cancelling it.

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::error::{Error, Result};

/// How far a call has come. Its callback returns [`ControlFlow::Break`] to end it with [`Error::Cancelled`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Units of work that are done.
    pub done: u64,
    /// Units of work in all.
    pub total: u64,
}

type Callback = dyn Fn(Progress) -> ControlFlow<()> + Send + Sync;

#[derive(Clone, Default)]
pub struct Reporter(Option<Arc<Callback>>);

impl Reporter {
    pub fn new(callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    /// A reporter for one step of this one's work: the units `span` of `total`.
    pub fn part(&self, span: Range<usize>, total: usize) -> Self {
        let Some(callback) = self.0.clone() else { return Self(None) };
        Self::new(move |part: Progress| {
            let within = u128::from(part.done) * span.len() as u128 / u128::from(part.total.max(1));
            callback(Progress { done: span.start as u64 + within as u64, total: total as u64 })
        })
    }

    pub fn report(&self, done: usize, total: usize) -> Result<()> {
        match &self.0 {
            Some(callback) if callback(Progress { done: done as u64, total: total as u64 }).is_break() => {
                Err(Error::Cancelled)
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Some(..)" } else { "None" })
    }
}
