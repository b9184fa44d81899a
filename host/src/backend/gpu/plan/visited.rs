//! Sizing the hash set of the nodes that a walk has visited.

use crate::backend::walk_shape::{FILL_RATES, MAX_HASHMAP_BITS};
use crate::base::{HashmapMode, Result, WalkSettings};

/// The logarithms of the least and the greatest size of a set in shared memory, and then in global memory.
const SMALL_BITS: [u32; 2] = [8, 13];
const FULL_BITS: [u32; 2] = [11, MAX_HASHMAP_BITS];
/// The logarithm of the largest set in which racing blocks claim nodes.
const MAX_CLAIM_BITS: u32 = 25;
/// cuVS starts from 8 bits, and so forgets all but the beam at every step. These 4 KB leave room for 32 blocks on a
/// multiprocessor.
const DEFAULT_SMALL_BITS: u32 = 10;
const DEFAULT_FILL_RATE: f64 = 0.5;

/// How many nodes a walk meets.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub nodes: usize,
    pub beam: usize,
    pub per_round: usize,
    pub rounds: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VisitedPlan {
    /// Whether the set is in shared memory.
    pub is_small: bool,
    pub bits: u32,
    /// Rounds between resets.
    pub reset_interval: u32,
}

fn room(bits: u32, settings: &WalkSettings) -> usize {
    let rate = settings.hashmap_max_fill_rate.filter(|rate| FILL_RATES.contains(rate));
    (f64::from(1 << bits) * rate.unwrap_or(DEFAULT_FILL_RATE)) as usize
}

fn min_bits(entries: usize, [least, most]: [u32; 2], settings: &WalkSettings) -> Option<u32> {
    (least.max(settings.hashmap_min_bitlen.unwrap_or(0).min(FULL_BITS[1]))..=most)
        .find(|bits| room(*bits, settings) >= entries)
}

/// The set for racing blocks that claim this many nodes in all.
pub fn claim_bits(claims: usize, settings: &WalkSettings) -> Result<u32, String> {
    min_bits(claims, [FULL_BITS[0], MAX_CLAIM_BITS], settings).ok_or_else(|| {
        format!("{claims} expanded nodes overfill a shared table of 2^{MAX_CLAIM_BITS}: lower max_iterations")
    })
}

impl VisitedPlan {
    /// `needs_full` names what rules a small set out, and `spare_bytes` is the shared memory that is left for one.
    /// A block that `is_alone` on its multiprocessor may use it up, to reset less often.
    pub fn new(
        traffic: Traffic,
        needs_full: Option<&str>,
        (spare_bytes, is_alone): (usize, bool),
        settings: &WalkSettings,
    ) -> Result<Self, String> {
        let after =
            |rounds: usize| traffic.per_round.saturating_mul(rounds).saturating_add(traffic.beam).min(traffic.nodes);
        let plan = |is_small, bits| {
            let room = room(bits, settings);
            let rounds = if room >= traffic.nodes { usize::MAX } else { (room - traffic.beam) / traffic.per_round };
            Self { is_small, bits, reset_interval: rounds.try_into().unwrap_or(u32::MAX) }
        };
        let whole_walk = after(traffic.rounds.max(1));
        let wanted = match settings.hashmap_min_bitlen {
            Some(_) => SMALL_BITS[0],
            None if is_alone => min_bits(whole_walk, SMALL_BITS, settings).unwrap_or(SMALL_BITS[1]),
            None => DEFAULT_SMALL_BITS,
        };
        let fitting =
            |least| min_bits(after(1), [least, SMALL_BITS[1]], settings).filter(|bits| 4 << bits <= spare_bytes);
        let small = fitting(wanted).or_else(|| fitting(SMALL_BITS[0]));
        match (settings.hashmap_mode, needs_full, small) {
            (None | Some(HashmapMode::Small), None, Some(bits)) => return Ok(plan(true, bits)),
            (Some(HashmapMode::Small), Some(reason), _) => {
                return Err(format!("hashmap_mode cannot be Small with {reason}: leave it unset"));
            }
            (Some(HashmapMode::Small), ..) => {
                return Err(format!(
                    "a small table cannot hold {} nodes: leave hashmap_mode unset, or lower itopk_size, search_width or \
                     hashmap_min_bitlen",
                    after(1)
                ));
            }
            _ => (),
        }
        let largest = (room(FULL_BITS[1], settings) >= after(1)).then_some(FULL_BITS[1]);
        let bits = min_bits(whole_walk, FULL_BITS, settings).or(largest);
        bits.map(|bits| plan(false, bits)).ok_or_else(|| {
            format!("{} nodes overfill a table of 2^{}: lower itopk_size or search_width", after(1), FULL_BITS[1])
        })
    }
}
