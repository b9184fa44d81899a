//! Running the rounds in int8, where that is quicker.
//!
//! int8 halves the time of a point's products, but leaves it several contenders, where f16 seldom leaves two. So it
//! pays only with many centroids, and a trial on some of the points counts the contenders first.

use super::points::Points;
use crate::base::{Metric, Random, Result};
use crate::ops::Int8Use;
use crate::store::{Centroids, Normalization};

/// Evaluating one contender takes as long as int8 saves on the products with about this many centroids.
const CENTROIDS_PER_CONTENDER: usize = 1024;
/// The second pass takes as long for one point as this many contenders do.
const CONTENDERS_PER_CROWDED_POINT: usize = 64;
const MIN_CENTROIDS: usize = 4096;
/// With fewer dimensions, the products are not what takes the time.
const MIN_DIM: usize = 64;
/// Rounds of this many multiplications in all take several times as long as the trial and the packing do.
const MIN_WORK: usize = 1 << 42;
const MIN_ROUNDS: usize = 2;
const TRIAL_POINTS: usize = 2048;
/// With a larger scale, what the f32 evaluation loses to underflow could exceed the bound's margin.
const MAX_SCALE: f32 = (1u64 << 40) as f32;

/// A normalization for int8, if this many rounds from these centroids would be quicker with it.
pub fn int8_normalization(points: &Points, centroids: &Centroids, rounds: usize) -> Result<Option<Normalization>> {
    let Some(narrowing) = points.ops().narrowing() else { return Ok(None) };
    let dim = points.normalization.dim;
    let work = (points.len() * centroids.len()).saturating_mul(dim).saturating_mul(rounds);
    let may_pay = centroids.len() >= MIN_CENTROIDS && dim >= MIN_DIM && rounds >= MIN_ROUNDS && work >= MIN_WORK;
    let forced = points.device().forces_int8();
    // The bound that makes it pay is one for distances.
    if centroids.metric() != Metric::L2 || !points.layout.is_resident || !forced.unwrap_or(may_pay) {
        return Ok(None);
    }
    let sample = points.rows.gather(&Random::new(0).spread(TRIAL_POINTS, points.len()))?;
    let sample = sample.view().on_device("rows", points.device())?;
    // The rounds take their tolerance from the typical square, and so must see the same one in both formats.
    let typical_square = points.normalization.typical_square;
    let normalization =
        Normalization { typical_square, ..narrowing.fit_int8(&sample, Metric::L2, Int8Use::Clustering)? };
    if normalization.scale() > MAX_SCALE {
        return Ok(None);
    }
    if forced.is_some() {
        return Ok(Some(normalization));
    }
    let ops = points.ops();
    let layout = ops.lay_out_points(points.device(), sample.view())?;
    let budget = sample.rows() * centroids.len() / CENTROIDS_PER_CONTENDER;
    let piece = ops.pack_points(&normalization, layout, 0, sample, None)?;
    let counts = narrowing.count_contenders(&piece, &repacked(points, centroids, &normalization)?)?;
    let suits = counts.evaluated + CONTENDERS_PER_CROWDED_POINT * counts.crowded_points <= budget;
    Ok(suits.then_some(normalization))
}

/// The centroids with tiles of another normalization. Moving either moves both, but updates only its own tiles.
pub fn repacked(points: &Points, centroids: &Centroids, normalization: &Normalization) -> Result<Centroids> {
    let twin = centroids.sharing_values(normalization)?;
    points.ops().repack_centroids(&twin)?;
    Ok(twin)
}
