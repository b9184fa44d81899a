//! Turning rotated rows into codes.

use nearwarp_simt::math::{fma, round, sqrt};
use nearwarp_simt::{Global, block, kernel, unroll, warp};

use super::Quantizer;
use super::residual::Residual;
use crate::metric::{Metric, TEAM};

/// Writes the code of each row to its slot. A team owns a row.
///
/// The levels are evenly spaced. Each lane tries another spacing on the whole residual, and the one that keeps its
/// direction best is taken.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct EncodeLevels {
    pub quantizer: Quantizer,
    /// The spacing that suits normally distributed values, in standard deviations.
    pub usual_spacing: f32,
    pub rotated: Global<[f32; 4]>,
    pub labels: Global<u32>,
    pub slots: Global<u32>,
    pub count: u32,
    pub codes: Global<u32>,
}

kernel!(rabitq_encode<A>(EncodeLevels), threads: 256, blocks: 4, run: encode);

/// A choice of levels, for values whose largest magnitude is 1. Levels here are centred: they are -0.5, 0.5 and so on.
#[derive(Clone, Copy)]
struct Levels {
    per_unit: f32,
    highest: f32,
}

impl Levels {
    fn nearest(&self, value: f32) -> f32 {
        (round(fma(value, self.per_unit, -0.5)) + 0.5).max(-self.highest).min(self.highest)
    }
}

impl EncodeLevels {
    /// The levels that this lane tries. The last lane's clip nothing, and the others' lie around the usual ones.
    fn own_levels(&self, deviation: f32) -> Levels {
        let highest = 0.5 * ((1 << self.quantizer.layout.bits) - 1) as f32;
        let member = warp::lane() % TEAM;
        let spacing = self.usual_spacing * deviation * fma(member as f32, 0.1, 0.7);
        Levels { per_unit: if member == TEAM - 1 || spacing == 0.0 { highest } else { 1.0 / spacing }, highest }
    }

    /// The best of the team's levels, and the factor that goes with them. `scale` brings the largest value to 1.
    fn best_levels(&self, residual: &Residual<TEAM, 0>, scale: f32) -> (Levels, f32) {
        let quads = self.quantizer.layout.quads();
        let mut square = 0.0;
        warp::for_each::<TEAM>(quads, |quad| {
            let values = residual.quad(quad).map(|value| value * scale);
            unroll!(at in 4 => { square = fma(values[at], values[at], square) });
        });
        let square = warp::team_sum::<TEAM>(square);
        let levels = self.own_levels(sqrt(square / (4 * quads) as f32));
        let mut product = 0.0;
        let mut level_square = 0.0;
        for quad in 0..quads {
            let values = residual.quad(quad).map(|value| value * scale);
            unroll!(at in 4 => {
                let level = levels.nearest(values[at]);
                product = fma(values[at], level, product);
                level_square = fma(level, level, level_square);
            });
        }
        // This grows as the angle shrinks. It is not negative, so it sorts as its bits do.
        let fit = !(product * product / level_square).to_bits();
        let is_best = fit == warp::team_min::<TEAM>(fit);
        let best = warp::team_min::<TEAM>(if is_best { warp::lane() } else { warp::LANES });
        let product = warp::shuffle_f32(product, best);
        let factor = if product > 0.0 { residual.largest * (square / product) } else { 0.0 };
        (Levels { per_unit: warp::shuffle_f32(levels.per_unit, best), ..levels }, factor)
    }
}

fn encode(args: EncodeLevels) {
    let Quantizer { layout, metric, .. } = args.quantizer;
    // Teams past the end repeat the last row, so that every lane reaches the shuffles.
    let team = block::grid_team::<TEAM>();
    let row = team.min(args.count - 1);
    let residual = Residual::new(&args.quantizer, args.rotated.row(row, layout.quads()), args.labels.get(row));
    let scale = residual.scale_to(1.0);
    let (levels, factor) = args.best_levels(&residual, scale);
    let code = args.codes.row(args.slots.get(row), layout.words());
    for step in 0..layout.steps {
        let values = residual.quad(step * TEAM + warp::lane() % TEAM);
        let bytes = values.map(|value| (levels.nearest(value * scale) + levels.highest) as u8);
        layout.store(code.skip(step * layout.bits), u32::from_le_bytes(bytes), team == row);
    }
    if team == row && warp::lane().is_multiple_of(TEAM) {
        let factors = code.skip(layout.level_words()).cast::<f32>();
        factors.set(0, factor);
        factors.set(1, if metric == Metric::L2 { residual.square } else { residual.share });
    }
}
