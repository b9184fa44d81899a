//! Runs rows of the scoreboard, checks each answer, and prints JSON lines and then a table.

mod cagra;
mod data;
mod exact;
mod ivf;
mod joins;
mod kmeans;
mod living;
mod recall;
mod rows;
mod segmented;
mod select;
mod timing;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use nearwarp::{Device, DeviceOptions, Metric};
use serde_json::json;

use crate::data::Sets;
use crate::rows::{ROWS, Row};
use crate::timing::Measurement;

#[derive(Parser)]
struct Arguments {
    /// The folder that make_data.py wrote, or one set: a folder with base.fbin, query.fbin and groundtruth.ibin
    data: PathBuf,
    /// Rows to run, by name or by a prefix that ends in `/`; all of them if none is given
    rows: Vec<String>,
    /// The metric of a single set
    #[arg(long, default_value = "l2")]
    metric: Metric,
    /// auto, cpu, emulator or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,
    /// Keep to the shared memory of a consumer card
    #[arg(long)]
    least_shared_memory: bool,
    /// Timed calls for each row; by default as many as fit in half a second, and at least five
    #[arg(long)]
    repeats: Option<std::num::NonZeroUsize>,
    /// Where the truth has to be recomputed, check only this many queries
    #[arg(long)]
    check_queries: Option<std::num::NonZeroUsize>,
}

/// What every row is run with.
pub struct Bench {
    pub device: Device,
    pub sets: Sets,
    pub repeats: Option<usize>,
    pub check_queries: usize,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let sets = Sets::new(arguments.data, arguments.metric);
    let offered = if sets.is_single() { rows::FOR_ANY_SET } else { ROWS };
    let named = |row: &Row, name: &String| row.name == name || name.ends_with('/') && row.name.starts_with(name);
    for name in &arguments.rows {
        let names: Vec<_> = offered.iter().map(|row| row.name).collect();
        ensure!(offered.iter().any(|row| named(row, name)), "no row is called {name}; there are {}", names.join(", "));
    }
    let mut bench = Bench {
        device: Device::open(
            &arguments.device,
            &DeviceOptions::new().least_shared_memory(arguments.least_shared_memory),
        )?,
        sets,
        repeats: arguments.repeats.map(Into::into),
        check_queries: arguments.check_queries.map_or(usize::MAX, Into::into),
    };
    let mut outcomes = Vec::new();
    for row in
        offered.iter().filter(|row| arguments.rows.is_empty() || arguments.rows.iter().any(|name| named(row, name)))
    {
        let outcome = (row.run)(&mut bench);
        println!("{}", json_line(&bench.device, row, &outcome));
        outcomes.push((row, outcome));
    }
    print_table(&bench.device, &outcomes);
    ensure!(outcomes.iter().all(|(_, outcome)| outcome.is_ok()), "some rows failed");
    Ok(())
}

fn json_line(device: &Device, row: &Row, outcome: &Result<Measurement>) -> serde_json::Value {
    let mut line = json!({"row": row.name, "device": device.info().name, "kernels": device.info().architecture});
    match outcome {
        Ok(measurement) => {
            line[measurement.unit] = json!(measurement.value);
            if let Some(rate) = measurement.queries_per_second() {
                line["queries_per_second"] = json!(rate.round());
            }
            measurement.details.iter().for_each(|(name, value)| line[name] = value.clone());
        }
        Err(error) => line["error"] = json!(format!("{error:#}")),
    }
    line
}

/// The table goes to standard error, so that standard output is JSON alone.
fn print_table(device: &Device, outcomes: &[(&Row, Result<Measurement>)]) {
    eprintln!("\n{device} ({})", device.info().architecture);
    for (row, outcome) in outcomes {
        match outcome {
            Err(error) => eprintln!("{:28}FAILED: {error:#}", row.name),
            Ok(measurement) => {
                let rate = measurement.queries_per_second().map(|rate| format!("{rate:12.0} queries/s"));
                eprintln!("{:28}{:10.3} {}{}", row.name, measurement.value, measurement.unit, rate.unwrap_or_default());
            }
        }
    }
}
