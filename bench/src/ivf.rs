//! The `ivf-flat/`, `ivf-pq/` and `rabitq/` rows.

use anyhow::{Result, ensure};
use nearwarp::{
    Index, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams, IvfRabitqIndex, IvfRabitqParams, KeptRows,
    SearchParams,
};
use serde_json::json;

use crate::Bench;
use crate::data::{DEEP, EMBED, GIVEN, SIFT, Set, SetName};
use crate::recall::{self, Curve, Point, SMALL_BATCH_RECALL, TRUE_K};
use crate::timing::Measurement;

/// IVF-PQ returns this many estimates, and is scored by the true ten among them.
const PQ_CANDIDATES: usize = 40;
/// How far below cuVS's a recall may be.
const RECALL_TOLERANCE: f64 = 0.01;

#[derive(Clone, Copy)]
enum Kind {
    Flat,
    /// With the bytes of a code, unless they are left to the index.
    Pq(Option<usize>),
    /// With the bits for each dimension.
    Rabitq(u32),
}

#[derive(Clone, Copy)]
pub struct Spec {
    set: SetName,
    lists: usize,
    kind: Kind,
    /// cuVS's recall at some numbers of probes.
    peer: &'static [(usize, f64)],
}

const fn spec(set: SetName, lists: usize, kind: Kind, peer: &'static [(usize, f64)]) -> Spec {
    Spec { set, lists, kind, peer }
}

pub const FLAT_SIFT: Spec = spec(SIFT, 1024, Kind::Flat, &[(8, 0.819), (16, 0.916), (32, 0.970), (64, 0.992)]);
pub const FLAT_EMBED: Spec = spec(EMBED, 1024, Kind::Flat, &[(8, 0.675), (16, 0.785), (32, 0.878)]);
pub const FLAT_DEEP: Spec = spec(DEEP, 8192, Kind::Flat, &[(8, 0.604), (32, 0.871), (64, 0.947), (96, 0.973)]);
pub const FLAT_GIVEN: Spec = spec(GIVEN, 1024, Kind::Flat, &[]);
pub const PQ_SIFT: Spec = spec(SIFT, 1024, Kind::Pq(Some(64)), &[(16, 0.917), (32, 0.970), (64, 0.993)]);
pub const PQ_EMBED: Spec = spec(EMBED, 1024, Kind::Pq(Some(192)), &[(32, 0.855), (64, 0.931), (128, 0.976)]);
pub const PQ_DEEP: Spec = spec(DEEP, 8192, Kind::Pq(Some(48)), &[(32, 0.868), (64, 0.945), (128, 0.984)]);
pub const PQ_GIVEN: Spec = spec(GIVEN, 1024, Kind::Pq(None), &[]);
pub const RABITQ_SIFT: Spec = spec(SIFT, 1024, Kind::Rabitq(8), &[]);
pub const RABITQ_EMBED: Spec = spec(EMBED, 1024, Kind::Rabitq(8), &[]);
pub const RABITQ_DEEP: Spec = spec(DEEP, 8192, Kind::Rabitq(8), &[]);
pub const RABITQ_GIVEN: Spec = spec(GIVEN, 1024, Kind::Rabitq(8), &[]);

impl Spec {
    fn build(self, set: &Set) -> nearwarp::Result<Index> {
        let device = set.base.device();
        let pq = IvfPqParams::new(set.metric).n_lists(self.lists);
        Ok(match self.kind {
            Kind::Flat => {
                IvfFlatIndex::build(device, &set.base, None, &IvfFlatParams::new(set.metric).n_lists(self.lists))?
                    .into()
            }
            Kind::Pq(None) => IvfPqIndex::build(device, &set.base, None, &pq)?.into(),
            Kind::Pq(Some(bytes)) => IvfPqIndex::build(device, &set.base, None, &pq.pq_dim(bytes))?.into(),
            Kind::Rabitq(bits) => {
                let params = IvfRabitqParams::new(set.metric).n_lists(self.lists).bits_per_dim(bits);
                IvfRabitqIndex::build(device, &set.base, None, &params)?.into()
            }
        })
    }

    fn curve<'a>(self, index: &'a Index, set: &'a Set) -> Curve<'a> {
        let k = if matches!(self.kind, Kind::Pq(_)) { PQ_CANDIDATES } else { TRUE_K };
        Curve { k, ..Curve::new(index, set, self.lists, &|probes| SearchParams::new().n_probes(probes)) }
    }
}

/// Also holds the index's recall to cuVS's.
pub fn build(bench: &mut Bench, spec: Spec) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, spec.set)?;
    let (time, index) = bench.time_making(|| spec.build(&set))?;
    let curve = spec.curve(&index, &set);
    let mut least_lead = None;
    for (probes, theirs) in spec.peer {
        let ours = curve.recall(&(curve.params)(*probes))?;
        ensure!(ours >= theirs - RECALL_TOLERANCE, "recall at {probes} probes is {ours:.3}, and cuVS's is {theirs}");
        least_lead = Some((ours - theirs).min(least_lead.unwrap_or(1.0)));
    }
    let measured =
        Measurement::milliseconds(time).with("bytes_per_row", index.memory_size() as f64 / index.len() as f64);
    Ok(least_lead.into_iter().fold(measured, |measured, lead| measured.with("least_recall_over_cuvs", lead)))
}

pub fn search(bench: &mut Bench, spec: Spec, recall: f64) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, spec.set)?;
    spec.curve(&spec.build(&set)?, &set).time_at(bench, recall)
}

pub fn small_batches(bench: &mut Bench, spec: Spec) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, spec.set)?;
    let index = spec.build(&set)?;
    let curve = spec.curve(&index, &set);
    let params = (curve.params)(curve.setting_for(SMALL_BATCH_RECALL)?);
    recall::small_batches(|batch| curve.time_small_batch(bench, batch, &params))
}

pub fn curve(bench: &mut Bench, spec: Spec) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, spec.set)?;
    spec.curve(&spec.build(&set)?, &set).trace(bench, 4)
}

/// With no settings, and codes re-ranking, recall must be 0.9 from at most 15% of the lists.
pub fn defaults(bench: &mut Bench, spec: Spec) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, spec.set)?;
    macro_rules! built {
        ($index:ident, $params:ident) => {{
            let index =
                $index::build(&bench.device, &set.base, None, &$params::new(set.metric).keep_rows(KeptRows::Device))?;
            (index.default_probes(TRUE_K), index.lists().count(), Index::from(index))
        }};
    }
    let (probes, lists, index) = match spec.kind {
        Kind::Flat => built!(IvfFlatIndex, IvfFlatParams),
        Kind::Pq(_) => built!(IvfPqIndex, IvfPqParams),
        Kind::Rabitq(_) => built!(IvfRabitqIndex, IvfRabitqParams),
    };
    let curve = Curve { k: TRUE_K, ..spec.curve(&index, &set) };
    let Point { milliseconds, recall, .. } = curve.time(bench, &SearchParams::new())?;
    let share = probes as f64 / lists as f64;
    ensure!(recall >= 0.9 && share <= 0.15, "recall is {recall:.3}, from {probes} of {lists} lists");
    Ok(Measurement::search(milliseconds, set.queries.rows()).with("recall", recall).with("probed", share))
}

/// The recall of codes alone, with every list probed: RaBitQ's least lead over IVF-PQ of the same size, at 1, 2 and 4
/// bits for each dimension.
pub fn code_recall(bench: &mut Bench, spec: Spec) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, spec.set)?;
    let recall_of = |kind| {
        let index = Spec { kind, ..spec }.build(&set)?;
        Curve { k: TRUE_K, ..spec.curve(&index, &set) }.recall(&SearchParams::new().n_probes(spec.lists))
    };
    let mut points = Vec::new();
    let mut least_lead = f64::INFINITY;
    for bits in [1, 2, 4] {
        let rabitq = recall_of(Kind::Rabitq(bits))?;
        let pq = recall_of(Kind::Pq(Some((set.base.dim() * bits as usize).div_ceil(8))))?;
        points.push(json!({"bits": bits, "rabitq": rabitq, "pq": pq}));
        least_lead = least_lead.min(rabitq - pq);
    }
    Ok(Measurement::new(least_lead, "recall").with("points", points))
}
