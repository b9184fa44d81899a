//! Joining the single queries of many threads into batches, with no timer.
//!
//! Callers whose searches could be one share a *lane*. A few of them may lead at a time. A caller that finds room leads at
//! once, so a lone query never waits. The others queue. When a leader is done, the oldest of them takes its place and
//! searches for all who wait by then, so batches grow with the load. Once they are large, there is only one leader.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvError, SyncSender, TryRecvError, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use super::state::IndexState;
use crate::base::parallel::cores;
use crate::base::{ElementType, IndexKind, Reporter, Result, largest_value, lock, next_serial};
use crate::data::{Layout, Matrix, MatrixView, Neighbors};
use crate::ops::SearchSettings;
use crate::store::{Filter, QueryFilters};

/// With two leaders, one's copies and planning overlap the other's kernels.
const LEADERS: usize = 2;
/// A batch with this many queries for each possible leader keeps the device busy. Another beside it would only slow it.
const BUSY_QUERIES_PER_LEADER: usize = 6;
/// A larger batch is no quicker for each query, and its leader would spend too long waking the others.
const MAX_BATCH: usize = 256;
/// Waking a thread is slow beside a GPU's search, so the first few that wait stay awake for up to this long.
const POLLING_TIME: Duration = Duration::from_micros(400);
/// More of them than this, or than one for this many cores, would slow the threads that have work.
const MAX_POLLING: usize = 4;
const CORES_PER_POLLING: usize = 4;

/// Searches the index as it is at the time of the call.
pub type Search<'a> = dyn Fn(MatrixView, &SearchSettings) -> Result<Neighbors> + 'a;

pub struct Batcher {
    max_leaders: usize,
    /// So many of a lane's waiters poll. On a CPU none does, since the search needs the cores.
    max_polling: usize,
    /// A lane exists for as long as it has a leader.
    lanes: Mutex<Vec<Lane>>,
}

struct Lane {
    serial: u64,
    k: usize,
    element: ElementType,
    settings: SearchSettings,
    leaders: usize,
    /// How many may lead, given the size of the latest batch.
    allowed_leaders: usize,
    waiting: VecDeque<Waiter>,
}

struct Waiter {
    query: Matrix,
    filter: Option<Filter>,
    /// If this is dropped unused, the waiter searches for itself.
    reply: SyncSender<Reply>,
}

enum Reply {
    Found(Neighbors),
    Lead,
}

/// The lead of a lane. When this is dropped, even in a panic, the lead passes on unless the lane has too many leaders.
struct Lead<'a> {
    batcher: &'a Batcher,
    serial: u64,
}

impl Lead<'_> {
    fn place_in(&self, lanes: &[Lane]) -> usize {
        lanes.iter().position(|lane| lane.serial == self.serial).expect("a lane lasts as long as its leaders")
    }

    fn take_waiting(&self) -> Vec<Waiter> {
        let mut lanes = lock(&self.batcher.lanes);
        let place = self.place_in(&lanes);
        let lane = &mut lanes[place];
        let max_leaders = self.batcher.max_leaders;
        let queries = MAX_BATCH.min(1 + lane.waiting.len());
        lane.allowed_leaders = if queries >= BUSY_QUERIES_PER_LEADER * max_leaders { 1 } else { max_leaders };
        lane.waiting.drain(..queries - 1).collect()
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        let mut lanes = lock(&self.batcher.lanes);
        let place = self.place_in(&lanes);
        let lane = &mut lanes[place];
        if lane.leaders <= lane.allowed_leaders
            && let Some(next) = lane.waiting.pop_front()
        {
            drop(lanes);
            // A waiter does nothing but wait for this.
            _ = next.reply.send(Reply::Lead);
            return;
        }
        lane.leaders -= 1;
        let ended = (lane.leaders == 0).then(|| lanes.swap_remove(place));
        // Its filter may hold device memory, whose freeing must not keep other callers from the lock.
        drop(lanes);
        drop(ended);
    }
}

impl Batcher {
    pub fn new(index: &impl IndexState) -> Self {
        let device = &index.store().device;
        // One query of lists or of a graph keeps only one of a CPU's threads busy.
        let threads = device.info().threads.filter(|_| index.info().kind != IndexKind::Flat);
        let max_polling = if device.is_cpu() { 0 } else { MAX_POLLING.min(cores() / CORES_PER_POLLING) };
        Self { max_leaders: threads.unwrap_or(0).max(LEADERS), max_polling, lanes: Mutex::default() }
    }

    /// Searches for one query on the host, which has been checked against the index and the settings. The result is what
    /// it would be alone.
    pub fn search(&self, query: MatrixView, k: usize, settings: &SearchSettings, search: &Search) -> Result<Neighbors> {
        // A callback is the caller's own code. It could block, or cancel the others' queries too.
        let progress = Reporter::default();
        let settings =
            &SearchSettings { progress, planned_queries: settings.planned_queries.or(Some(1)), ..settings.clone() };
        let alone = || search(query, settings);
        let own = query.to_host()?;
        if !own.to_f32_vec().iter().all(|value| value.abs() <= largest_value(own.dim())) {
            return alone();
        }
        let (reply, replies) = sync_channel(1);
        let filter = settings.query_filters.as_ref().map(|filters| filters.get(0).clone());
        let (serial, place) = self.join(k, settings, Waiter { query: own.clone(), filter: filter.clone(), reply });
        if let Some(ahead) = place {
            match receive(&replies, ahead < self.max_polling) {
                Ok(Reply::Found(found)) => return Ok(found),
                Ok(Reply::Lead) => {}
                Err(_) => return alone(),
            }
        }
        let lead = Lead { batcher: self, serial };
        let others = lead.take_waiting();
        if others.is_empty() {
            return alone();
        }
        let queries = [&own].into_iter().chain(others.iter().map(|other| &other.query));
        let bytes = Vec::from_iter(queries.map(Matrix::bytes)).concat();
        let queries = MatrixView::of_host(&bytes, Layout::dense(1 + others.len(), own.dim(), own.element_type()));
        let filters = filter.iter().chain(others.iter().filter_map(|other| other.filter.as_ref()));
        let query_filters = filter.is_some().then(|| QueryFilters::of_filters(filters));
        let outcome = search(queries, &SearchSettings { query_filters, ..settings.clone() });
        drop(lead);
        let Ok(found) = outcome else {
            // The fault may be one caller's, such as a filter that is too large, so each now finds out for itself.
            drop(others);
            return alone();
        };
        for (row, other) in (1..).zip(others) {
            _ = other.reply.send(Reply::Found(found.of_query(row)));
        }
        Ok(found.of_query(0))
    }

    /// Makes the caller a leader of its lane, or else queues it. Returns the lane's serial, and unless the caller
    /// leads, how many wait before it.
    fn join(&self, k: usize, settings: &SearchSettings, caller: Waiter) -> (u64, Option<usize>) {
        let element = caller.query.element_type();
        let mut lanes = lock(&self.lanes);
        let suits = |lane: &Lane| lane.k == k && lane.element == element && lane.settings.can_join(settings);
        let lane = match lanes.iter().position(suits) {
            Some(place) => &mut lanes[place],
            None => lanes.push_mut(Lane {
                serial: next_serial(),
                k,
                element,
                settings: settings.clone(),
                leaders: 0,
                allowed_leaders: self.max_leaders,
                waiting: VecDeque::new(),
            }),
        };
        if lane.leaders < lane.allowed_leaders {
            lane.leaders += 1;
            return (lane.serial, None);
        }
        lane.waiting.push_back(caller);
        (lane.serial, Some(lane.waiting.len() - 1))
    }
}

/// Waits for a reply. A caller that `polls` goes to sleep only if that is long in coming.
fn receive(replies: &Receiver<Reply>, polls: bool) -> Result<Reply, RecvError> {
    let started = Instant::now();
    while polls && started.elapsed() < POLLING_TIME {
        match replies.try_recv() {
            Err(TryRecvError::Empty) => thread::yield_now(),
            outcome => return outcome.or(Err(RecvError)),
        }
    }
    replies.recv()
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::sync_channel;
    use std::sync::{Mutex, RwLock};
    use std::thread;

    use super::{BUSY_QUERIES_PER_LEADER, Batcher, LEADERS, Lead, Reply, Waiter};
    use crate::base::{Error, Result, lock};
    use crate::data::{Matrix, MatrixView, Neighbors};
    use crate::ops::SearchSettings;

    const CALLERS: usize = 10;

    /// Has each caller search for its own number, while the first leaders are held up until all the others wait. A search
    /// finds the query itself, unless `fault` objects to one of its batch. Returns the outcomes and the batches' sizes.
    fn crowd(fault: impl Fn(f32) -> Result<()> + Sync) -> (Vec<Option<f32>>, Vec<usize>) {
        let batcher = Batcher { max_leaders: LEADERS, max_polling: 3, lanes: Mutex::default() };
        let gate = RwLock::new(());
        let sizes = Mutex::new(Vec::new());
        let search = |queries: MatrixView, _: &SearchSettings| {
            let values = queries.to_host()?.to_f32_vec();
            lock(&sizes).push(values.len());
            drop(gate.read());
            values.iter().try_for_each(|value| fault(*value))?;
            Ok(Neighbors::from_parts(vec![0; values.len()], values, queries.rows(), 1))
        };
        let ask = |number: usize| {
            let found =
                batcher.search(MatrixView::new(&[number as f32], 1)?, 1, &SearchSettings::default(), &search)?;
            Result::<f32>::Ok(found.distances()[0])
        };
        let outcomes = thread::scope(|scope| {
            let closed = gate.write();
            let arrived = || lock(&sizes).len() + lock(&batcher.lanes).first().map_or(0, |lane| lane.waiting.len());
            let callers = Vec::from_iter((0..CALLERS).map(|number| {
                let caller = scope.spawn(move || ask(number));
                while arrived() <= number {
                    thread::yield_now();
                }
                caller
            }));
            drop(closed);
            callers.into_iter().map(|caller| caller.join().ok()?.ok()).collect()
        });
        assert!(lock(&batcher.lanes).is_empty());
        (outcomes, sizes.into_inner().unwrap())
    }

    #[test]
    fn callers_that_wait_are_served_together() {
        let (outcomes, sizes) = crowd(|_| Ok(()));
        assert_eq!(outcomes, Vec::from_iter((0..CALLERS).map(|number| Some(number as f32))));
        assert!(sizes.iter().sum::<usize>() == CALLERS && sizes.len() <= 2 * LEADERS, "{sizes:?}");
    }

    #[test]
    fn a_large_batch_leaves_one_leader_until_a_small_one_comes() {
        let batcher = &Batcher { max_leaders: LEADERS, max_polling: 0, lanes: Mutex::default() };
        let join = || {
            let (reply, replies) = sync_channel(1);
            let caller = Waiter { query: Matrix::new(vec![0.0f32], 1).unwrap(), filter: None, reply };
            let (serial, ahead) = batcher.join(1, &SearchSettings::default(), caller);
            (serial, ahead.is_none(), replies)
        };
        let [first, second] = [join(), join()].map(|(serial, ..)| Lead { batcher, serial });
        let crowd = Vec::from_iter((0..BUSY_QUERIES_PER_LEADER * LEADERS).map(|_| join()));
        assert_eq!(first.take_waiting().len(), crowd.len());

        let (serial, leads, replies) = join();
        drop(second);
        assert!(!leads && replies.try_recv().is_err());
        drop(first);
        assert!(matches!(replies.try_recv(), Ok(Reply::Lead)));

        let third = Lead { batcher, serial };
        assert!(third.take_waiting().is_empty());
        let (_, leads, _) = join();
        assert!(leads);
    }

    #[test]
    fn one_callers_error_is_its_own() {
        let (outcomes, _) = crowd(|value| if value == 7.0 { Err(Error::Cancelled) } else { Ok(()) });
        assert_eq!(outcomes, Vec::from_iter((0..CALLERS).map(|number| (number != 7).then_some(number as f32))));
    }

    #[test]
    fn a_leader_that_panics_passes_the_lead_on() {
        let (outcomes, _) = crowd(|value| if value < LEADERS as f32 { panic!("the leader fails") } else { Ok(()) });
        assert_eq!(outcomes, Vec::from_iter((0..CALLERS).map(|number| (number >= LEADERS).then_some(number as f32))));
    }
}
