//! Configs of cuvs-bench, cuVS's benchmark of indexes.

mod algorithms;
pub mod chart;
mod search;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use nearwarp::{Device, DeviceMatrix, Metric};
use serde_json::{Map, Value};

use self::algorithms::{BUILD_KEYS, NAMES, Recipe};
use self::chart::Line;
pub use self::search::Options;
use self::search::{Search, Workload};
use super::Arguments;
use super::config::Section;
use super::dataset::Dataset;
use super::runner::Runner;

pub struct Config {
    dataset: Dataset,
    metric: Metric,
    query_file: PathBuf,
    truth_file: Option<PathBuf>,
    entries: Vec<Entry>,
}

struct Entry {
    name: String,
    parameters: Map<String, Value>,
    /// Why the entry cannot run, if it names another library's algorithm.
    recipe: Result<Recipe, String>,
    searches: Vec<Search>,
}

impl Config {
    pub fn read(mut root: Section, arguments: &Arguments) -> Result<Self> {
        let (mut section, folder) = (root.section("dataset")?, &arguments.data_prefix);
        let mut config = Self {
            dataset: Dataset::read(&mut section, folder)?,
            metric: section.metric("distance")?.ok_or_else(|| section.problem("distance", "is missing"))?,
            query_file: folder.join(section.required::<PathBuf>("query_file")?),
            truth_file: section.optional::<PathBuf>("groundtruth_neighbors_file")?.map(|file| folder.join(file)),
            entries: Vec::new(),
        };
        section.finish();
        let mut basic = root.section("search_basic_param")?;
        let shape = (basic.required("batch_size")?, basic.required("k")?);
        basic.finish();
        let (of_builds, of_searches): (Vec<_>, Vec<_>) =
            arguments.override_kv.iter().cloned().partition(|change| BUILD_KEYS.contains(&change.key.as_str()));
        for mut entry in root.sections("index")? {
            let (name, algo): (String, String) = (entry.required("name")?, entry.required("algo")?);
            let listed =
                if entry.entries.contains_key("search_params") { entry.sections("search_params")? } else { Vec::new() };
            for (suffix, mut build) in entry.section("build_param")?.overridden(&of_builds)? {
                let (name, parameters, mut searches) = (format!("{name}{suffix}"), build.entries.clone(), Vec::new());
                let mut recipe = Recipe::read(&algo, config.metric, &mut build)?;
                if let Some(recipe) = &mut recipe {
                    build.finish();
                    for (number, search) in listed.iter().enumerate() {
                        for (suffix, search) in search.clone().overridden(&of_searches)? {
                            searches.push(Search::read(format!("{name}/{number}{suffix}"), search, shape, recipe)?);
                        }
                    }
                }
                let recipe = recipe.ok_or_else(|| format!("algo: `{algo}` is not one of {NAMES}"));
                config.entries.push(Entry { name, parameters, recipe, searches });
            }
            entry.finish();
        }
        root.finish();
        Ok(config)
    }

    pub fn run(&self, device: &Device, runner: &mut Runner) -> Result<Vec<Line>> {
        let (file, subset) = self.dataset.load(&mut runner.report)?;
        let base = DeviceMatrix::new(device, file.view().slice(subset)?)?;
        let workload = Workload::load(self, &base)?;
        runner.report.describe("distance", self.metric);
        self.entries.iter().map(|entry| entry.run(&base, &workload, runner)).collect()
    }
}

impl Entry {
    fn run(&self, base: &DeviceMatrix, workload: &Workload, runner: &mut Runner) -> Result<Line> {
        let build = || self.recipe.as_ref().map_err(|problem| anyhow!("{problem}"))?.build(base.device(), base);
        let (mut index, mut points, options) = (None, Vec::new(), &runner.arguments.ann);
        runner.case(&self.name, None, &self.parameters, |timer| {
            index = None;
            let (measured, built) = timer.time(build)?;
            let (seconds, bytes) = (measured.seconds_each(), index.insert(built).memory_size() as f64);
            Ok(measured.count("GPU", seconds).count("index_size", base.rows() as f64).count("index_bytes", bytes))
        })?;
        for search in &self.searches {
            for threads in options.thread_counts() {
                runner.case(&search.name, threads, &search.parameters, |timer| {
                    // The filter may have left the build's own case out.
                    let built = index.take().map_or_else(build, Ok)?;
                    let (measured, point) = search.measure(index.insert(built), workload, timer, threads, options)?;
                    points.push(point);
                    Ok(measured)
                })?;
            }
        }
        Ok(Line { name: self.name.clone(), points })
    }
}
