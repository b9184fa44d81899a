//! Results in Google Benchmark's schema, and its three formats.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use nearwarp::Device;
use serde_json::{Map, Value, json};

const CSV_COLUMNS: [&str; 10] = [
    "name",
    "iterations",
    "real_time",
    "cpu_time",
    "time_unit",
    "bytes_per_second",
    "items_per_second",
    "label",
    "error_occurred",
    "error_message",
];

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Json,
    Csv,
    Console,
}

/// One repetition of a case.
pub struct Measured {
    iterations: u64,
    /// The unit of the two times: `ms` or `s`.
    unit: &'static str,
    /// The two times for one iteration, and then the counters.
    figures: Vec<(&'static str, f64)>,
}

impl Measured {
    pub fn new(iterations: u64, real: Duration, cpu: Duration) -> Self {
        let each = |total: Duration| total.as_secs_f64() * 1e3 / iterations as f64;
        Self { iterations, unit: "ms", figures: vec![("real_time", each(real)), ("cpu_time", each(cpu))] }
    }

    pub fn seconds_each(&self) -> f64 {
        if self.unit == "ms" { self.figures[0].1 / 1e3 } else { self.figures[0].1 }
    }

    /// Reports the times, which are in milliseconds until then, in seconds.
    pub fn in_seconds(mut self) -> Self {
        self.figures[..2].iter_mut().for_each(|(_, time)| *time /= 1e3);
        Self { unit: "s", ..self }
    }

    pub fn count(mut self, name: &'static str, value: f64) -> Self {
        self.figures.push((name, value));
        self
    }
}

struct Row {
    /// The keys that the schema names.
    facts: Map<String, Value>,
    counters: Map<String, Value>,
}

pub struct Report {
    context: Map<String, Value>,
    rows: Vec<Row>,
    families: usize,
}

fn object(value: Value) -> Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Report {
    pub fn new(device: &Device) -> Self {
        let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        let context = json!({
            "date": jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string(),
            "host_name": rustix::system::uname().nodename().to_string_lossy(),
            "executable": words.first(),
            "num_cpus": std::thread::available_parallelism().map_or(1, usize::from),
            "caches": [],
            "library_version": concat!("nearwarp ", env!("CARGO_PKG_VERSION")),
            "library_build_type": if cfg!(debug_assertions) { "debug" } else { "release" },
            "json_schema_version": 1,
            "command_line": words.join(" "),
            "gpu_name": device.info().name,
            "gpu_kernels": device.info().architecture,
            "gpu_mem_global_size": device.info().memory.to_string(),
        });
        Self { context: object(context), rows: Vec::new(), families: 0 }
    }

    /// The schema's own facts aside, a context holds text.
    pub fn describe(&mut self, key: &str, value: impl ToString) {
        self.context.insert(key.into(), value.to_string().into());
    }

    pub fn dataset(&self) -> &str {
        self.context.get("dataset").and_then(Value::as_str).unwrap_or_default()
    }

    /// Records a case's repetitions or its failure, and prints them.
    pub fn add(
        &mut self,
        name: &str,
        threads: usize,
        parameters: &Map<String, Value>,
        runs: Result<Vec<Measured>>,
    ) -> Result<()> {
        let (numbers, others): (Vec<_>, Vec<_>) = parameters.iter().partition(|(_, value)| value.is_number());
        let label = Vec::from_iter(others.iter().map(|(key, value)| format!("{key}={}", plain(value)))).join(" ");
        let repetitions = runs.as_ref().map_or(1, Vec::len);
        let row = |own_facts: Value, Measured { iterations, unit, figures }: &Measured| {
            let mut facts = object(json!({
                "name": name, "family_index": self.families, "per_family_instance_index": 0, "run_name": name,
                "run_type": "iteration", "repetitions": repetitions, "threads": threads, "iterations": iterations,
                "real_time": figures[0].1, "cpu_time": figures[1].1, "time_unit": unit, "label": label,
            }));
            facts.extend(object(own_facts));
            let settings = numbers.iter().map(|(key, value)| ((*key).clone(), (*value).clone()));
            let counters = settings.chain(figures[2..].iter().map(|(key, value)| (key.to_string(), json!(value))));
            Row { counters: counters.filter(|(key, _)| !facts.contains_key(key)).collect(), facts }
        };
        let rows: Vec<Row> = match &runs {
            Err(error) => {
                let facts =
                    json!({"repetition_index": 0, "error_occurred": true, "error_message": format!("{error:#}")});
                vec![row(facts, &Measured { iterations: 0, ..Measured::new(1, Duration::ZERO, Duration::ZERO) })]
            }
            Ok(runs) => {
                let each = runs.iter().enumerate().map(|(index, run)| row(json!({"repetition_index": index}), run));
                let aggregate = |(kind, run): (&str, Measured)| {
                    let unit = if kind == "cv" { "percentage" } else { "time" };
                    let name = format!("{name}_{kind}");
                    row(
                        json!({"name": name, "run_type": "aggregate", "aggregate_name": kind, "aggregate_unit": unit}),
                        &run,
                    )
                };
                each.chain(aggregates(runs).into_iter().map(aggregate)).collect()
            }
        };
        rows.iter().try_for_each(|row| writeln!(io::stdout(), "{}", row.line()))?;
        self.rows.extend(rows);
        self.families += 1;
        Ok(())
    }

    pub fn write(&self, format: Format, mut out: impl Write) -> Result<()> {
        match format {
            Format::Console => Ok(self.rows.iter().try_for_each(|row| writeln!(out, "{}", row.line()))?),
            Format::Csv => self.write_csv(out),
            Format::Json => {
                let benchmarks: Vec<_> = self.rows.iter().map(Row::merged).collect();
                serde_json::to_writer_pretty(&mut out, &json!({"context": self.context, "benchmarks": benchmarks}))?;
                Ok(writeln!(out)?)
            }
        }
    }

    fn write_csv(&self, out: impl Write) -> Result<()> {
        let mut columns = Vec::from(CSV_COLUMNS);
        for key in self.rows.iter().flat_map(|row| row.counters.keys()) {
            columns.extend(Some(key.as_str()).filter(|key| !columns.contains(key)));
        }
        // A spreadsheet would take such text for a formula.
        let text = |text: &str| {
            if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text.into() }
        };
        let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), text);
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(columns.iter().map(|column| text(column)))?;
        for row in self.rows.iter().map(Row::merged) {
            writer.write_record(columns.iter().map(|column| row.get(*column).map(cell).unwrap_or_default()))?;
        }
        Ok(writer.flush()?)
    }
}

impl Row {
    fn merged(&self) -> Map<String, Value> {
        self.facts.clone().into_iter().chain(self.counters.clone()).collect()
    }

    fn line(&self) -> String {
        let fact = |key: &str| &self.facts[key];
        let name = plain(&self.facts["name"]);
        if let Some(problem) = self.facts.get("error_message") {
            return format!("{name:56} ERROR OCCURRED: '{}'", plain(problem));
        }
        let is_share = self.facts.get("aggregate_name").is_some_and(|kind| kind == "cv");
        let (scale, unit) = if is_share { (100.0, "%".into()) } else { (1.0, plain(fact("time_unit"))) };
        let [real, cpu] = ["real_time", "cpu_time"].map(|key| scale * fact(key).as_f64().unwrap_or_default());
        let counters =
            self.counters.iter().map(|(key, value)| format!(" {key}={}", value.as_f64().unwrap_or_default() as f32));
        let count = plain(fact("iterations"));
        let label = plain(fact("label"));
        format!(
            "{name:56} {real:10.3} {unit:2} {cpu:10.3} {unit:2} cpu {count:>6}x{} {label}",
            String::from_iter(counters)
        )
    }
}

/// Nothing for a single repetition.
fn aggregates(runs: &[Measured]) -> Vec<(&'static str, Measured)> {
    let over_runs = |which: usize| {
        let figure = |(at, (name, _)): (usize, &(&'static str, f64))| {
            let mut values: Vec<f64> = runs.iter().map(|run| run.figures[at].1).collect();
            values.sort_by(f64::total_cmp);
            let len = values.len();
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let deviation = (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (len - 1) as f64).sqrt();
            let variation = if mean == 0.0 { 0.0 } else { deviation / mean };
            (*name, [mean, (values[(len - 1) / 2] + values[len / 2]) / 2.0, deviation, variation][which])
        };
        Measured {
            iterations: runs.len() as u64,
            unit: runs[0].unit,
            figures: runs[0].figures.iter().enumerate().map(figure).collect(),
        }
    };
    let kinds = ["mean", "median", "stddev", "cv"].into_iter().enumerate().filter(|_| runs.len() > 1);
    kinds.map(|(which, kind)| (kind, over_runs(which))).collect()
}
