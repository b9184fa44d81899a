//! The progress bar.

use std::ops::ControlFlow;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nearwarp::Progress;

/// Work that ends sooner shows no bar.
const PATIENCE: Duration = Duration::from_millis(300);

/// A callback that draws on standard error, if that is a terminal. The bar goes when the callback is dropped.
pub fn bar(label: &'static str) -> impl Fn(Progress) -> ControlFlow<()> + Send + Sync {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left").expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_message(label).with_finish(ProgressFinish::AndClear);
    move |progress| {
        if bar.elapsed() > PATIENCE {
            bar.set_length(progress.total);
            bar.set_position(progress.done);
        }
        ControlFlow::Continue(())
    }
}
