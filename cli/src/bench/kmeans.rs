//! Configs of cuVS's k-means benchmark.

use std::ops::Range;

use anyhow::{Result, anyhow};
use nearwarp::{Device, DeviceMatrix, ElementType, KMeans, KMeansInit, KMeansParams, Matrix};
use serde_json::{Map, Value};

use super::Arguments;
use super::config::Section;
use super::dataset::Dataset;
use super::runner::Runner;
use crate::Setters;

const SAMPLE_SEED: u64 = 42;
/// cuVS's defaults, for a config that sets only one of the two.
const SIZE_BOUNDS: (f64, f64) = (1.0 / 3.0, 3.0);

pub struct Config {
    pub dataset: Dataset,
    cases: Vec<Case>,
}

struct Case {
    name: String,
    parameters: Map<String, Value>,
    /// Why the case cannot run, if it names another library's algorithm.
    fit: Result<Fit, String>,
}

struct Fit {
    params: KMeansParams,
    n_clusters: usize,
    ratio: f64,
}

impl Config {
    pub fn read(mut root: Section, arguments: &Arguments) -> Result<Self> {
        let mut section = root.section("dataset")?;
        let mut dataset = Dataset::read(&mut section, &arguments.data_prefix)?;
        dataset.element.get_or_insert(ElementType::F32);
        section.finish();
        let mut cases = Vec::new();
        for mut entry in root.sections("clustering")? {
            let name: String = entry.required("name")?;
            let algo: String = entry.required("algo")?;
            for (suffix, param) in entry.section("param")?.overridden(&arguments.override_kv)? {
                let parameters = param.entries.clone();
                let fit = match algo.as_str() {
                    "cuvs_kmeans" => Ok(Fit::read(param, lloyd)?),
                    "cuvs_kmeans_balanced" => Ok(Fit::read(param, balanced)?),
                    _ => Err(format!("algo: `{algo}` is not one of cuvs_kmeans, cuvs_kmeans_balanced")),
                };
                cases.push(Case { name: format!("{name}{suffix}"), parameters, fit });
            }
            entry.finish();
        }
        root.finish();
        Ok(Self { dataset, cases })
    }

    pub fn run(&self, device: &Device, runner: &mut Runner) -> Result<()> {
        let (file, subset) = self.dataset.load(&mut runner.report)?;
        let base = DeviceMatrix::new(device, file.view().slice(subset.clone())?)?;
        self.cases.iter().try_for_each(|case| {
            runner.case(&case.name, None, &case.parameters, |timer| {
                let fit = case.fit.as_ref().map_err(|problem| anyhow!("{problem}"))?;
                let sample =
                    fit.sample(&file, subset.clone())?.map(|rows| DeviceMatrix::new(device, &rows)).transpose()?;
                let rows = sample.as_ref().unwrap_or(&base);
                let (measured, clustering) = timer.time(|| Ok(KMeans::fit(device, rows, None, &fit.params)?))?;
                Ok(measured
                    .count("inertia", clustering.model.cost(&base, None)?)
                    .count("n_iter", clustering.n_iter as f64)
                    .count("n_rows", rows.rows() as f64)
                    .count("dim", rows.dim() as f64))
            })
        })
    }
}

impl Fit {
    fn read(mut param: Section, algorithm: fn(KMeansParams, &mut Section) -> Result<KMeansParams>) -> Result<Self> {
        let n_clusters = param.required("n_clusters")?;
        let ratio = param.ratio()?.unwrap_or(1.0);
        let common = KMeansParams::new(param.metric("metric")?.unwrap_or_default(), n_clusters);
        let params = algorithm(common.with(param.optional("seed")?, KMeansParams::seed), &mut param)?;
        param.finish();
        Ok(Self { params, n_clusters, ratio })
    }

    /// The rows to fit, unless they are the whole subset.
    fn sample(&self, file: &Matrix, subset: Range<usize>) -> Result<Option<Matrix>> {
        let count = ((subset.len() as f64 / self.ratio) as usize).max(self.n_clusters);
        if count >= subset.len() {
            return Ok(None);
        }
        let mut rows =
            fastrand::Rng::with_seed(SAMPLE_SEED).choose_multiple(subset.start as u32..subset.end.try_into()?, count);
        rows.sort_unstable();
        Ok(Some(file.select_rows(&rows)?))
    }
}

fn lloyd(params: KMeansParams, param: &mut Section) -> Result<KMeansParams> {
    let init = param.choice("init", &[("kmeans++", KMeansInit::KMeansParallel), ("random", KMeansInit::Random)])?;
    // With 0, cuVS turns to sequential k-means++. Left unread, the key is named in a warning.
    let is_sequential = param.entries.get("oversampling_factor").and_then(Value::as_f64) == Some(0.0);
    let oversampling_factor = if is_sequential { None } else { param.optional("oversampling_factor")? };
    Ok(params
        .with(init, KMeansParams::init)
        .with(oversampling_factor, KMeansParams::oversampling_factor)
        .with(param.optional("max_iter")?, KMeansParams::max_iter)
        .with(param.optional("tol")?, KMeansParams::tol)
        .with(param.optional("n_init")?, KMeansParams::n_init))
}

fn balanced(params: KMeansParams, param: &mut Section) -> Result<KMeansParams> {
    let params = params.balanced(true).with(param.optional("n_iters")?, KMeansParams::max_iter);
    Ok(match (param.optional("balance_lower_tolerance")?, param.optional("balance_upper_tolerance")?) {
        (None, None) => params,
        (lower, upper) => params.size_bounds(lower.unwrap_or(SIZE_BOUNDS.0), upper.unwrap_or(SIZE_BOUNDS.1)),
    })
}
