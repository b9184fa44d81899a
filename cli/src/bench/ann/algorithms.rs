//! cuvs-bench's names for the indexes and their settings.

use anyhow::Result;
use nearwarp::{
    BuildAlgo, CagraIndex, CagraParams, CodebookKind, Device, FlatIndex, FlatParams, Index, IvfFlatIndex,
    IvfFlatParams, IvfPqIndex, IvfPqParams, IvfRabitqIndex, IvfRabitqParams, KeptRows, MatrixView, Metric, SearchAlgo,
    SearchParams,
};

use crate::Setters;
use crate::bench::config::Section;

const NAMES: &str = "cuvs_brute_force, cuvs_ivf_flat, cuvs_ivf_pq, cuvs_ivf_rabitq, cuvs_cagra";
/// An override of one of these varies the build, and any other varies the search.
pub const BUILD_KEYS: &[&str] = &[
    "nlist",
    "niter",
    "ratio",
    "seed",
    "pq_dim",
    "pq_bits",
    "codebook_kind",
    "bits_per_dim",
    "max_points_per_cluster",
    "fast_quantize_flag",
    "force_streaming",
    "graph_degree",
    "intermediate_graph_degree",
    "graph_build_algo",
    "guarantee_connectivity",
    "dataset_memory_type",
];

/// An entry that does not say how many bits it wants gets as many as it would from cuVS.
const CUVS_BITS_PER_DIM: u32 = 3;
/// cuVS's ways to scan RaBitQ's codes. All of them mean our one way.
const RABITQ_MODES: &[(&str, ())] = &[("lut16", ()), ("lut32", ()), ("quant4", ()), ("quant8", ())];

const BUILDERS: &[(&str, Option<BuildAlgo>)] =
    &[("AUTO", None), ("IVF_PQ", Some(BuildAlgo::IvfPq)), ("NN_DESCENT", Some(BuildAlgo::NnDescent))];
/// cuVS also has these builders. An entry that names one is reported as failed, and the others still run.
const MISSING_BUILDERS: [&str; 2] = ["ITERATIVE_SEARCH", "ACE"];
/// The values of `dataset_memory_type`, and whether each leaves the base in host memory.
const MEMORY_TYPES: &[(&str, bool)] =
    &[("device", false), ("managed", false), ("host", true), ("mmap", true), ("pinned", true)];
const WALKS: &[(&str, Option<SearchAlgo>)] = &[
    ("auto", None),
    ("single_cta", Some(SearchAlgo::SingleCta)),
    ("multi_cta", Some(SearchAlgo::MultiCta)),
    ("multi_kernel", Some(SearchAlgo::MultiKernel)),
];

/// Whether a section's `dataset_memory_type` asks for the base to stay in host memory, if it has that key.
pub fn stays_on_host(section: &mut Section) -> Result<Option<bool>> {
    section.choice("dataset_memory_type", MEMORY_TYPES)
}

/// How to build an index.
pub enum Recipe {
    Flat(FlatParams),
    IvfFlat(IvfFlatParams),
    IvfPq(IvfPqParams),
    /// The second field is the most rows for each list that train it.
    IvfRabitq(IvfRabitqParams, Option<usize>),
    Cagra(CagraParams),
}

macro_rules! read_ivf {
    ($params:ident, $metric:ident, $section:ident) => {
        $params::new($metric)
            .with($section.optional("nlist")?, $params::n_lists)
            .with($section.optional("niter")?, $params::kmeans_n_iters)
            .with($section.ratio()?.map(f64::recip), $params::kmeans_trainset_fraction)
            .with($section.optional("seed")?, $params::seed)
    };
}

impl Recipe {
    /// The inner error says why a valid entry cannot run here, such as one for another library's algorithm.
    pub fn read(algo: &str, metric: Metric, build: &mut Section) -> Result<Result<Self, String>> {
        let codebooks = [("subspace", CodebookKind::PerSubspace), ("cluster", CodebookKind::PerCluster)];
        Ok(Ok(match algo {
            "cuvs_brute_force" => Self::Flat(FlatParams::new(metric)),
            "cuvs_ivf_flat" => Self::IvfFlat(read_ivf!(IvfFlatParams, metric, build)),
            "cuvs_ivf_pq" => Self::IvfPq(
                read_ivf!(IvfPqParams, metric, build)
                    .with(build.optional("pq_dim")?.filter(|codes| *codes > 0), IvfPqParams::pq_dim)
                    .with(build.optional("pq_bits")?, IvfPqParams::pq_bits)
                    .with(build.choice("codebook_kind", &codebooks)?, IvfPqParams::codebook_kind),
            ),
            "cuvs_ivf_rabitq" => {
                // There is one way to choose levels, and rows that do not fit are always streamed.
                build.optional::<bool>("fast_quantize_flag")?;
                build.optional::<bool>("force_streaming")?;
                let bits = build.optional("bits_per_dim")?.unwrap_or(CUVS_BITS_PER_DIM);
                let params = read_ivf!(IvfRabitqParams, metric, build).bits_per_dim(bits);
                Self::IvfRabitq(params, build.optional("max_points_per_cluster")?)
            }
            "cuvs_cagra" => {
                let builder = build.entries.get("graph_build_algo").and_then(|name| name.as_str());
                if let Some(builder) = builder.filter(|name| MISSING_BUILDERS.contains(name)) {
                    return Ok(Err(format!("graph_build_algo: nearwarp has no `{builder}`")));
                }
                // Every graph is connected.
                build.optional::<bool>("guarantee_connectivity")?;
                Self::Cagra(
                    CagraParams::new(metric)
                        .with(build.optional("graph_degree")?, CagraParams::graph_degree)
                        .with(build.optional("intermediate_graph_degree")?, CagraParams::intermediate_graph_degree)
                        .with(build.choice("graph_build_algo", BUILDERS)?.flatten(), CagraParams::build_algo)
                        .with(build.optional("seed")?, CagraParams::seed),
                )
            }
            _ => return Ok(Err(format!("algo: `{algo}` is not one of {NAMES}"))),
        }))
    }

    /// Also has the index keep whatever this search needs: on the host if `is_on_host`, unless the search says
    /// otherwise.
    pub fn read_search(&mut self, search: &mut Section, is_on_host: bool) -> Result<SearchParams> {
        let params = SearchParams::new();
        Ok(match self {
            Self::Flat(_) => params,
            Self::IvfFlat(_) => params.with(search.optional("nprobe")?, SearchParams::n_probes),
            Self::IvfPq(build) => read_refined_search(&mut build.keep_rows, search, is_on_host)?,
            Self::IvfRabitq(build, _) => {
                search.choice("mode", RABITQ_MODES)?;
                read_refined_search(&mut build.keep_rows, search, is_on_host)?
            }
            Self::Cagra(_) => params
                .with(search.optional("itopk")?, SearchParams::itopk_size)
                .with(search.optional("search_width")?, SearchParams::search_width)
                .with(search.optional("max_iterations")?.filter(|steps| *steps > 0), SearchParams::max_iterations)
                .with(search.choice("algo", WALKS)?.flatten(), SearchParams::algo),
        })
    }

    pub fn build(&self, device: &Device, base: MatrixView) -> Result<Index> {
        Ok(match self {
            Self::Flat(params) => FlatIndex::build(device, base, None, params)?.into(),
            Self::IvfFlat(params) => IvfFlatIndex::build(device, base, None, params)?.into(),
            Self::IvfPq(params) => IvfPqIndex::build(device, base, None, params)?.into(),
            Self::IvfRabitq(params, per_list) => {
                let lists = params.n_lists.unwrap_or(base.rows().isqrt());
                let share = per_list.map(|rows| (rows as f64 * lists as f64 / base.rows() as f64).min(1.0));
                let params = params.clone().with(share, IvfRabitqParams::kmeans_trainset_fraction);
                IvfRabitqIndex::build(device, base, None, &params)?.into()
            }
            Self::Cagra(params) => CagraIndex::build(device, base, None, params)?.into(),
        })
    }
}

/// The search of an index of codes, which is made to keep its rows if the search re-ranks.
fn read_refined_search(keep_rows: &mut KeptRows, search: &mut Section, is_on_host: bool) -> Result<SearchParams> {
    let ratio = search.optional("refine_ratio")?.unwrap_or(1.0);
    let is_on_host = stays_on_host(search)?.unwrap_or(is_on_host);
    // One index serves all of an entry's searches, so any that wants the rows on the device gets its way.
    if ratio > 1.0 && *keep_rows != KeptRows::Device {
        *keep_rows = if is_on_host { KeptRows::Host } else { KeptRows::Device };
    }
    Ok(SearchParams::new().with(search.optional("nprobe")?, SearchParams::n_probes).refine_ratio(ratio))
}
