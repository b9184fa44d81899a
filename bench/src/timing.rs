//! How a call is timed.

use std::time::{Duration, Instant};

use anyhow::Result;
use nearwarp::Stream;

use crate::Bench;

const LEAST_CALLS: usize = 5;
const BUDGET: Duration = Duration::from_millis(500);

pub struct Measurement {
    pub value: f64,
    pub unit: &'static str,
    pub details: Vec<(&'static str, f64)>,
}

impl Measurement {
    pub fn milliseconds(value: f64) -> Self {
        Self { value, unit: "ms", details: Vec::new() }
    }

    pub fn ratio(over: f64, under: f64) -> Self {
        Self { value: over / under, unit: "ratio", details: vec![("numerator", over), ("denominator", under)] }
    }

    pub fn with(mut self, name: &'static str, value: f64) -> Self {
        self.details.push((name, value));
        self
    }
}

impl Bench {
    /// The median wall clock, in milliseconds, of a call and the wait for its stream, after one call to warm up.
    pub fn time(&self, stream: &Stream, mut call: impl FnMut() -> nearwarp::Result<()>) -> Result<f64> {
        Ok(self.time_making(|| call().and(stream.synchronize()))?.0)
    }

    /// The same for a blocking call, and what it made last. Dropping that is not timed.
    pub fn time_making<T>(&self, mut call: impl FnMut() -> nearwarp::Result<T>) -> Result<(f64, T)> {
        let mut made = call()?;
        let (mut times, started) = (Vec::new(), Instant::now());
        while times.len() < self.repeats.unwrap_or(LEAST_CALLS) || self.repeats.is_none() && started.elapsed() < BUDGET
        {
            drop(made);
            let started = Instant::now();
            made = call()?;
            times.push(started.elapsed());
        }
        times.sort();
        Ok((times[times.len() / 2].as_secs_f64() * 1e3, made))
    }
}
