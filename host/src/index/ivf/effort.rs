//! Finding the probes, and for codes the candidates to re-rank, that reach a recall most cheaply.

use super::Ivf;
use crate::algo::least_enough;
use crate::base::{KeptRows, MAX_K, Result};
use crate::index::{Effort, IndexState, IsEnough};
use crate::store::Column;

/// The probes are first found with this many times the usual candidates, so that re-ranking loses next to nothing.
const GENEROSITY: usize = 4;
/// More probes than the fewest leave re-ranking more to lose. These multiples of the fewest are tried, in eighths.
const PROBE_EIGHTHS: [usize; 4] = [8, 9, 11, 16];
/// Re-ranking a row takes as long as scoring this many times its bytes of codes, since a batch shares the reading of those.
const RERANK_SLOWNESS: usize = 16;
/// It takes this many times as long again if the row is not in the device's memory.
const DISTANT_SLOWNESS: usize = 32;

impl Ivf {
    fn reranks(&self) -> bool {
        !self.file.encoding.is_exact() && self.file.kept_rows() != KeptRows::None
    }

    /// As [`IndexState::most_effort`].
    pub(super) fn probing_all(&self) -> Effort {
        Effort::Probe { lists: self.file.lists(), reranked: if self.reranks() { MAX_K } else { 0 } }
    }

    /// As [`IndexState::least_effort`].
    pub(super) fn least_probing(&self, k: usize, is_enough: &IsEnough) -> Result<Option<Effort>> {
        let all_lists = self.file.lists();
        let fewest_lists = |reranked| least_enough(1..=all_lists, |lists| is_enough(Effort::Probe { lists, reranked }));
        if !self.reranks() {
            let least = fewest_lists(0)?.map(|lists| Effort::Probe { lists, reranked: 0 });
            return Ok(least.or(self.file.encoding.is_exact().then(|| self.probing_all())));
        }
        let mut most_reranked = GENEROSITY * self.file.encoding.usual_refine_ratio() as usize * k;
        let fewest = loop {
            match fewest_lists(most_reranked)? {
                Some(lists) => break lists,
                None if most_reranked >= self.file.len() => return Ok(Some(self.probing_all())),
                None => most_reranked *= 2 * GENEROSITY,
            }
        };
        // A sample is searched for one result more than k, and with no more candidates than that, none are re-ranked.
        let fewest_reranked = k + 2;
        let mut choices = Vec::<(usize, usize)>::new();
        for lists in PROBE_EIGHTHS.map(|eighths| (fewest * eighths).div_ceil(8).min(all_lists)) {
            if choices.last().is_none_or(|(last, _)| *last < lists) {
                let least = least_enough(fewest_reranked..=most_reranked, |reranked| {
                    is_enough(Effort::Probe { lists, reranked })
                })?;
                most_reranked = least.unwrap_or(most_reranked);
                choices.push((lists, most_reranked));
            }
        }
        let cheapest = choices.into_iter().min_by_key(|(lists, reranked)| self.cost_of(*lists, *reranked));
        Ok(cheapest.map(|(lists, reranked)| Effort::Probe { lists, reranked }))
    }

    /// About how long a query takes, in the bytes of codes that could be scored meanwhile.
    fn cost_of(&self, lists: usize, reranked: usize) -> usize {
        let store = self.store();
        let is_near = store.format.kept == KeptRows::Device || store.device.is_cpu();
        let slowness = RERANK_SLOWNESS * if is_near { 1 } else { DISTANT_SLOWNESS };
        let scored = lists * self.file.len().div_ceil(self.file.lists());
        scored * store.columns.row_bytes(Column::Codes) + reranked * store.format.row_bytes() * slowness
    }
}
