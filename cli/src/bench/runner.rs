//! Choosing, timing and repeating cases, as Google Benchmark does.

use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use regex_lite::Regex;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Map, Value};

use super::Arguments;
use super::report::{Measured, Report};

#[derive(Clone)]
pub struct Filter {
    pattern: Regex,
    keeps_matches: bool,
}

impl FromStr for Filter {
    type Err = regex_lite::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pattern = if text == "all" { "" } else { text.strip_prefix('-').unwrap_or(text) };
        Ok(Self { pattern: Regex::new(pattern)?, keeps_matches: !text.starts_with('-') })
    }
}

#[derive(Clone, Copy)]
pub enum MinTime {
    Lasting(Duration),
    Iterations(NonZeroU64),
}

impl FromStr for MinTime {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let seconds = || Duration::try_from_secs_f64(text.strip_suffix('s').unwrap_or(text).parse().ok()?).ok();
        let iterations = text.strip_suffix('x').and_then(|count| count.parse().ok());
        iterations
            .map(Self::Iterations)
            .or(seconds().map(Self::Lasting))
            .context("seconds, as in 2s, or a count, as in 10x")
    }
}

impl MinTime {
    /// Times `call`, after one untimed call that loads the kernels. Also returns the last call's value.
    pub fn time<T>(self, mut call: impl FnMut() -> Result<T>) -> Result<(Measured, T)> {
        call()?;
        let started = Stopwatch::start();
        self.repeat(call).map(|(iterations, value)| (started.stop(iterations), value))
    }

    /// Returns the number of calls, and the last one's value.
    pub fn repeat<T>(self, mut call: impl FnMut() -> Result<T>) -> Result<(u64, T)> {
        let started = Instant::now();
        let mut iterations = 0;
        loop {
            let value = call()?;
            iterations += 1;
            let is_enough = match self {
                Self::Lasting(least) => started.elapsed() >= least,
                Self::Iterations(least) => iterations == least.get(),
            };
            if is_enough {
                return Ok((iterations, value));
            }
        }
    }
}

pub struct Stopwatch(Instant, Duration);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), cpu_time())
    }

    pub fn real_time(&self) -> Duration {
        self.0.elapsed()
    }

    pub fn stop(self, iterations: u64) -> Measured {
        Measured::new(iterations, self.real_time(), cpu_time() - self.1)
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}

pub struct Runner<'a> {
    pub arguments: &'a Arguments,
    pub report: Report,
    pub cases: usize,
    pub failures: usize,
}

impl Runner<'_> {
    /// Measures a case, if the filter lets it. Its failure goes into the report.
    pub fn case(
        &mut self,
        name: &str,
        threads: Option<usize>,
        parameters: &Map<String, Value>,
        mut measure: impl FnMut(MinTime) -> Result<Measured>,
    ) -> Result<()> {
        let Arguments { benchmark_filter: filter, benchmark_min_time, benchmark_repetitions, .. } = self.arguments;
        let suffix = threads.map(|threads| format!("/threads:{threads}")).unwrap_or_default();
        let name = format!("{name}/process_time/real_time{suffix}");
        if filter.pattern.is_match(&name) != filter.keeps_matches {
            return Ok(());
        }
        #[cfg(feature = "nvtx")]
        let _range = nvtx::range!("{}", name.replace('\0', ""));
        let runs: Result<Vec<_>> = (0..benchmark_repetitions.get()).map(|_| measure(*benchmark_min_time)).collect();
        self.cases += 1;
        self.failures += usize::from(runs.is_err());
        self.report.add(&name, threads.unwrap_or(1), parameters, runs)
    }
}
