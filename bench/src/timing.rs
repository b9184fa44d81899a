//! How a call is timed.

use std::time::{Duration, Instant};

use anyhow::Result;
use nearwarp::Stream;
use serde_json::Value;

use crate::Bench;

const MIN_CALLS: usize = 5;
const BUDGET: Duration = Duration::from_millis(500);

pub struct Measurement {
    pub value: f64,
    pub unit: &'static str,
    /// How many queries the timed call answered, if it was a search.
    pub queries: Option<usize>,
    pub details: Vec<(&'static str, Value)>,
}

impl Measurement {
    pub fn new(value: f64, unit: &'static str) -> Self {
        Self { value, unit, queries: None, details: Vec::new() }
    }

    pub fn milliseconds(value: f64) -> Self {
        Self::new(value, "ms")
    }

    pub fn search(milliseconds: f64, queries: usize) -> Self {
        Self { queries: Some(queries), ..Self::milliseconds(milliseconds) }
    }

    pub fn ratio(over: f64, under: f64) -> Self {
        Self::new(over / under, "ratio").with("numerator", over).with("denominator", under)
    }

    pub fn queries_per_second(&self) -> Option<f64> {
        self.queries.map(|queries| 1e3 * queries as f64 / self.value)
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.details.push((name, value.into()));
        self
    }
}

/// What one call returned, and how long it took.
pub fn timed<T>(call: impl FnOnce() -> nearwarp::Result<T>) -> Result<(T, Duration)> {
    let started = Instant::now();
    let value = call()?;
    Ok((value, started.elapsed()))
}

/// A percentile of some times, in milliseconds.
pub fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.sort();
    times[times.len() * percent / 100].as_secs_f64() * 1e3
}

impl Bench {
    /// The median wall clock, in milliseconds, of a call and the wait for its stream, after one call to warm up.
    pub fn time(&self, stream: &Stream, mut call: impl FnMut() -> nearwarp::Result<()>) -> Result<f64> {
        Ok(self.time_making(|| call().and(stream.synchronize()))?.0)
    }

    /// The same for a blocking call, and what it made last. Dropping that is not timed.
    pub fn time_making<T>(&self, mut call: impl FnMut() -> nearwarp::Result<T>) -> Result<(f64, T)> {
        let mut made = call()?;
        let mut times = Vec::new();
        let started = Instant::now();
        while times.len() < self.repeats.unwrap_or(MIN_CALLS) || self.repeats.is_none() && started.elapsed() < BUDGET {
            drop(made);
            let started = Instant::now();
            made = call()?;
            times.push(started.elapsed());
        }
        Ok((percentile(&mut times, 50), made))
    }
}
