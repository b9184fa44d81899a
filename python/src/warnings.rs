//! Passing the library's warnings on to Python's `warnings` module.

use std::cell::RefCell;
use std::fmt::Debug;
use std::sync::LazyLock;

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

thread_local! {
    /// What the call on this thread has warned of so far. It cannot tell Python at once, since it lacks the GIL.
    static PENDING: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Keeps the message of each warning, and ignores all else.
struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event) {
        event.record(&mut |_: &Field, message: &dyn Debug| {
            PENDING.with_borrow_mut(|pending| pending.push(format!("{message:?}")));
        });
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// Runs `work`, and also returns what it warned of.
pub fn collect<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    static COLLECTOR: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Collector));
    let value = tracing::dispatcher::with_default(&COLLECTOR, work);
    (value, PENDING.take())
}

/// Issues a `RuntimeWarning` at the line of the user's program. It is an error if their filters make it one.
pub fn warn(py: Python, message: &str) -> PyResult<()> {
    py.import("nearwarp._warnings")?.call_method1("warn", (message,)).map(drop)
}
