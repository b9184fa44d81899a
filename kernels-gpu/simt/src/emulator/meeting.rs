//! Operations of a whole warp or block. Each thread posts its operands and waits; the last works out the results.

use std::array::from_fn;
use std::ops::Range;
use std::panic::Location;

use super::Violation;
use super::scheduler::{Block, enforce, suspend, with_block};
use super::shared_memory::SharedMemory;

/// What one thread brings: enough for the fragments of an `mma`.
pub type Post = [u32; 6];

pub struct Meeting {
    pub members: Range<usize>,
    arrived: usize,
    place: &'static Location<'static>,
    pub posts: Vec<Post>,
    /// Stays until the next meeting ends, by which time every member has read it.
    pub results: Vec<u32>,
}

impl Meeting {
    pub fn new(members: Range<usize>) -> Self {
        let posts = vec![Post::default(); members.len()];
        Self { members, arrived: 0, place: Location::caller(), posts, results: Vec::new() }
    }

    /// Whether some members are waiting for a thread that has already exited.
    pub fn is_deserted(&self, has_ended: impl Fn(usize) -> bool) -> bool {
        self.arrived > 0 && self.members.clone().any(has_ended)
    }

    /// Returns whether this thread is the last.
    fn arrive(&mut self, thread: usize, post: Post, place: &'static Location<'static>) -> Result<bool, Violation> {
        if self.arrived > 0 && !std::ptr::eq(self.place, place) && self.place != place {
            return Err(Violation::Divergence);
        }
        self.place = place;
        self.posts[thread - self.members.start] = post;
        self.arrived = (self.arrived + 1) % self.members.len();
        Ok(self.arrived == 0)
    }
}

#[derive(Clone, Copy)]
pub enum Scope {
    Warp,
    Block,
}

impl Scope {
    fn meeting(self, block: &mut Block) -> (&mut Meeting, &mut SharedMemory) {
        let meeting = match self {
            Self::Warp => &mut block.warps[block.thread / 32],
            Self::Block => &mut block.barrier,
        };
        (meeting, &mut block.memory)
    }
}

/// The last thread to arrive runs `conclude`. Then each runs `collect` on the results and its place among the members.
#[track_caller]
pub fn meet<R>(
    scope: Scope,
    post: Post,
    conclude: impl FnOnce(&mut Meeting, &mut SharedMemory) -> Result<(), Violation>,
    collect: impl FnOnce(&[u32], usize) -> R,
) -> R {
    let place = Location::caller();
    enforce(with_block(|block| {
        let thread = block.thread;
        let (meeting, memory) = scope.meeting(block);
        if meeting.arrive(thread, post, place)? {
            meeting.results.clear();
            conclude(meeting, memory)?;
            let members = meeting.members.clone();
            block.ready.extend(members);
        }
        Ok(())
    }));
    suspend();
    with_block(|block| {
        let thread = block.thread;
        let (meeting, _) = scope.meeting(block);
        collect(&meeting.results, thread - meeting.members.start)
    })
}

/// Every lane sees the `value` of every other.
#[track_caller]
pub fn exchange<R>(value: u32, collect: impl FnOnce(&[u32], usize) -> R) -> R {
    let publish = |meeting: &mut Meeting, _: &mut _| {
        meeting.results.extend(meeting.posts.iter().map(|post| post[0]));
        Ok(())
    };
    meet(Scope::Warp, [value; 6], publish, collect)
}

/// Combines the values of each `team` of neighbouring lanes, in the order of a GPU's shuffles: halves first, then quarters.
/// All the steps take one meeting, since going from thread to thread is most of the emulator's time.
#[inline]
pub fn fold_teams(team: u32, value: u64, combine: impl Fn(u64, u64) -> u64) -> u64 {
    if team == 1 {
        return value;
    }
    let split = |value: u64| [value as u32, (value >> 32) as u32];
    let join = |words: &[u32]| u64::from(words[1]) << 32 | u64::from(words[0]);
    let fold = |warp: &mut Meeting, _: &mut _| {
        let mut values: [u64; 32] = from_fn(|lane| join(&warp.posts[lane]));
        for flip in (0..team.ilog2()).rev().map(|power| 1 << power) {
            values = from_fn(|lane| combine(values[lane], values[lane ^ flip]));
        }
        warp.results.extend(values.into_iter().flat_map(split));
        Ok(())
    };
    let [low, high] = split(value);
    meet(Scope::Warp, [low, high, 0, 0, 0, 0], fold, |results, lane| join(&results[2 * lane..]))
}

/// A barrier, which tells whether any thread passed `true`.
#[track_caller]
pub fn synchronise(scope: Scope, flag: bool) -> bool {
    meet(
        scope,
        [flag.into(); 6],
        |meeting, memory| {
            memory.synchronise(meeting.members.clone());
            meeting.results.push(meeting.posts.iter().fold(0, |any, post| any | post[0]));
            Ok(())
        },
        |results, _| results[0] != 0,
    )
}
