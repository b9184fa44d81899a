//! Configs of cuvs-bench, cuVS's benchmark of indexes.

mod algorithms;
pub mod chart;
mod search;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use nearwarp::{Device, DeviceMatrix, MatrixView, Metric};
use serde_json::{Map, Value};

use self::algorithms::{BUILD_KEYS, Recipe, stays_on_host};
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
    filtering_rate: Option<f64>,
    entries: Vec<Entry>,
}

struct Entry {
    name: String,
    /// Where it is saved or opened, if only one of those is to be done.
    file: Option<PathBuf>,
    parameters: Map<String, Value>,
    /// Whether it is built from host memory, so that the base need not fit on the device.
    is_on_host: bool,
    /// Why the entry cannot run, if it names an algorithm that nearwarp lacks.
    recipe: Result<Recipe, String>,
    searches: Vec<Search>,
}

impl Config {
    pub fn read(mut root: Section, arguments: &Arguments) -> Result<Self> {
        let mut section = root.section("dataset")?;
        let folder = &arguments.data_prefix;
        let mut config = Self {
            dataset: Dataset::read(&mut section, folder)?,
            metric: section.metric("distance")?.ok_or_else(|| section.problem("distance", "is missing"))?,
            query_file: folder.join(section.required::<PathBuf>("query_file")?),
            truth_file: section.optional::<PathBuf>("groundtruth_neighbors_file")?.map(|file| folder.join(file)),
            filtering_rate: section.optional("filtering_rate")?,
            entries: Vec::new(),
        };
        if config.filtering_rate.is_some_and(|rate| !(0.0..1.0).contains(&rate)) {
            return Err(section.problem("filtering_rate", "must be from 0 to under 1"));
        }
        section.finish();
        let mut basic = root.section("search_basic_param")?;
        let shape = (basic.required("batch_size")?, basic.required("k")?);
        basic.finish();
        let (of_builds, of_searches): (Vec<_>, Vec<_>) =
            arguments.override_kv.iter().cloned().partition(|change| BUILD_KEYS.contains(&change.key.as_str()));
        for mut entry in root.sections("index")? {
            let name: String = entry.required("name")?;
            let algo: String = entry.required("algo")?;
            let Options { build, search, index_prefix, .. } = &arguments.ann;
            let file: Option<String> = if *build || *search {
                Some(entry.required("file")?)
            } else {
                entry.optional::<String>("file")?.and(None)
            };
            let listed =
                if entry.entries.contains_key("search_params") { entry.sections("search_params")? } else { Vec::new() };
            for (suffix, mut build) in entry.section("build_param")?.overridden(&of_builds)? {
                let name = format!("{name}{suffix}");
                let parameters = build.entries.clone();
                let mut searches = Vec::new();
                let mut recipe = Recipe::read(&algo, config.metric, &mut build)?;
                let is_on_host = recipe.is_ok() && stays_on_host(&mut build)?.unwrap_or(false);
                if let Ok(recipe) = &mut recipe {
                    build.finish();
                    for (number, search) in listed.iter().enumerate() {
                        for (suffix, search) in search.clone().overridden(&of_searches)? {
                            let name = format!("{name}/{number}{suffix}");
                            searches.push(Search::read(name, search, shape, recipe, is_on_host)?);
                        }
                    }
                }
                let file = file.as_ref().map(|file| index_prefix.join(format!("{file}{}", suffix.replace('/', "."))));
                config.entries.push(Entry { name, file, parameters, is_on_host, recipe, searches });
            }
            entry.finish();
        }
        root.finish();
        Ok(config)
    }

    pub fn data_files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.dataset.base_file, &self.query_file].into_iter().chain(&self.truth_file)
    }

    pub fn run(&self, device: &Device, runner: &mut Runner) -> Result<Vec<Line>> {
        let (file, subset) = self.dataset.load(&mut runner.report)?;
        let on_host = file.view().slice(subset)?;
        let workload = Workload::load(self, device, on_host)?;
        runner.report.describe("distance", self.metric);
        // The base is uploaded outside the timing, and only while entries are built from the device.
        let mut on_device = None;
        let mut lines = Vec::new();
        for entry in &self.entries {
            let is_built = entry.recipe.is_ok() && !runner.arguments.ann.search;
            if entry.is_on_host {
                on_device = None;
            } else if is_built && on_device.is_none() {
                on_device = Some(DeviceMatrix::new(device, on_host)?);
            }
            lines.push(entry.run(device, on_device.as_ref().map_or(on_host, DeviceMatrix::view), &workload, runner)?);
        }
        Ok(lines)
    }
}

impl Entry {
    fn run(&self, device: &Device, base: MatrixView, workload: &Workload, runner: &mut Runner) -> Result<Line> {
        let mut index = None;
        let mut points = Vec::new();
        let options = &runner.arguments.ann;
        let build = || match (self.recipe.as_ref().map_err(|problem| anyhow!("{problem}"))?, &self.file) {
            (_, Some(file)) if options.search => Ok(nearwarp::open(device, file)?),
            (recipe, _) => recipe.build(device, base),
        };
        if let Some(file) = self.file.as_ref().filter(|file| options.build && !options.force && file.exists()) {
            tracing::warn!("{} exists, so {} is not built; --force replaces it", file.display(), self.name);
        } else if !options.search {
            runner.case(&self.name, None, &self.parameters, |timer| {
                index = None;
                let (measured, built) = timer.time(build)?;
                if let Some(file) = &self.file {
                    file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
                    built.save(file)?;
                }
                let seconds = measured.seconds_each();
                let bytes = index.insert(built).memory_size() as f64;
                // cuvs-bench gives builds in seconds and searches in milliseconds, and its scripts rely on that.
                let measured = measured.in_seconds();
                Ok(measured.count("GPU", seconds).count("index_size", base.rows() as f64).count("index_bytes", bytes))
            })?;
        }
        for search in self.searches.iter().filter(|_| !options.build) {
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
