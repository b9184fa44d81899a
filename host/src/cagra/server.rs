//! The host's side of the persistent kernel. A caller borrows a mailbox in pinned memory, posts its query, and polls.
//!
//! The kernel leaves by itself. While queries keep coming, their callers keep one more launch queued behind it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use nearwarp_kernels::exact::ACCEPTED;
use nearwarp_kernels::select::Results;
use nearwarp_kernels::walk::{Mailbox, Serve};
use nearwarp_simt::Global;

use super::Cagra;
use crate::device::{Buffer, PinnedWords, lock};
use crate::index::Engine;
use crate::limits::value_out_of_range;
use crate::matrix::Layout;
use crate::plan::{Region, ScratchLayout, WalkPlan, WalkSpace};
use crate::{DeviceMatrix, ElementType, Neighbors, Result, Stream};

/// A block starts no query after this, so that a launch and the one behind it are over within 10 ms.
const LIFETIME: Duration = Duration::from_millis(4);
/// A block holds its multiprocessor, so most are left to other work.
const MULTIPROCESSORS_PER_MAILBOX: usize = 4;
const LEAST_MAILBOXES: usize = 2;
/// Searches with yet other settings, or with more results than this, are launched in the usual way.
const MOST_SERVERS: usize = 4;
const MOST_K: usize = 1024;

/// One for each plan and k that has been asked for.
#[derive(Default)]
pub struct Servers(Mutex<Vec<Arc<Server>>>);

impl Servers {
    pub fn following(&self, plan: &WalkPlan, k: usize, index: &Cagra) -> Result<Option<Arc<Server>>> {
        let mut servers = lock(&self.0);
        let known = servers.iter().find(|server| server.plan == *plan && server.k == k).cloned();
        if known.is_some() || servers.len() == MOST_SERVERS || k > MOST_K {
            return Ok(known);
        }
        servers.push(Arc::new(Server::new(plan, k, index)?));
        Ok(servers.last().cloned())
    }

    pub fn stop(&self) -> Result<()> {
        lock(&self.0).drain(..).try_for_each(|server| server.stream.synchronize())
    }
}

pub struct Server {
    /// First, since dropping it waits for the kernel.
    stream: Stream,
    pinned: Box<dyn PinnedWords>,
    plan: WalkPlan,
    k: usize,
    post: Post,
    /// How many launches there have been. The lock is held for each.
    launches: AtomicU32,
    launching: Mutex<()>,
    free: Mutex<Vec<usize>>,
    freed: Condvar,
}

/// The layout of the pinned memory.
#[derive(Clone, Copy)]
struct Post {
    count: usize,
    mailboxes: Region<u32>,
    queries: Region<u32>,
    ids: Region<u64>,
    distances: Region<f32>,
    verdicts: Region<u32>,
    layout: ScratchLayout,
}

impl Server {
    fn new(plan: &WalkPlan, k: usize, index: &Cagra) -> Result<Self> {
        let (device, mut layout) = (index.device(), ScratchLayout::default());
        let count = (device.hardware().multiprocessors as usize / MULTIPROCESSORS_PER_MAILBOX).max(LEAST_MAILBOXES);
        let post = Post {
            count,
            mailboxes: layout.reserve(count * Mailbox::WORDS as usize),
            queries: layout.reserve(count * index.dim()),
            ids: layout.reserve(count * k),
            distances: layout.reserve(count * k),
            verdicts: layout.reserve(count),
            layout,
        };
        let (stream, pinned, free) =
            (device.stream()?, device.pin(layout.bytes / 4)?, Mutex::new((0..count).collect()));
        let (launches, launching, freed) = Default::default();
        Ok(Self { stream, pinned, plan: plan.clone(), k, post, launches, launching, free, freed })
    }

    /// `index` is the one that this was made for, and `query` has its dimension.
    pub fn answer(&self, index: &Cagra, query: &[f32]) -> Result<Neighbors> {
        // Posting a query calls no driver function, and a forked child does not inherit the pinned memory.
        index.device().check_process()?;
        let free = self.freed.wait_while(lock(&self.free), |free| free.is_empty());
        let mailbox = free.unwrap_or_else(PoisonError::into_inner).pop().expect("one is free");
        let answer = self.ask(mailbox, index, query);
        lock(&self.free).push(mailbox);
        self.freed.notify_one();
        answer
    }

    fn words<T>(&self, region: Region<T>, mailbox: usize) -> &[AtomicU32] {
        let words = &self.pinned.words()[region.bytes().start / 4..region.bytes().end / 4];
        &words[mailbox * words.len() / self.post.count..][..words.len() / self.post.count]
    }

    fn ask(&self, mailbox: usize, index: &Cagra, query: &[f32]) -> Result<Neighbors> {
        let flags = self.words(self.post.mailboxes, mailbox);
        let [asked, answered, left] =
            [Mailbox::ASKED, Mailbox::ANSWERED, Mailbox::LEFT].map(|word| &flags[word as usize]);
        let mut ticket = asked.load(Ordering::Relaxed);
        // A caller whose launch failed has left its query there, which a block may be reading.
        if ticket != answered.load(Ordering::Acquire) {
            self.wait_for(ticket, [answered, left], index)?;
        }
        let posted = self.words(self.post.queries, mailbox);
        posted.iter().zip(query).for_each(|(word, value)| word.store(value.to_bits(), Ordering::Relaxed));
        ticket = ticket.wrapping_add(1);
        asked.store(ticket, Ordering::Release);
        self.wait_for(ticket, [answered, left], index)?;

        let load = |word: &AtomicU32| word.load(Ordering::Relaxed);
        let verdict = load(&self.words(self.post.verdicts, mailbox)[0]);
        if verdict != ACCEPTED {
            return Err(value_out_of_range("queries", 0, verdict as usize, query.len()));
        }
        let ids = self
            .words(self.post.ids, mailbox)
            .chunks(2)
            .map(|id| u64::from(load(&id[1])) << 32 | u64::from(load(&id[0])));
        let distances = self.words(self.post.distances, mailbox).iter().map(load).map(f32::from_bits);
        Ok(Neighbors::from_parts(ids.collect(), distances.collect(), 1, self.k))
    }

    fn wait_for(&self, ticket: u32, [answered, left]: [&AtomicU32; 2], index: &Cagra) -> Result<()> {
        let (mut checked, mut wanted) = (Instant::now(), 2);
        loop {
            let over = left.load(Ordering::Acquire);
            if answered.load(Ordering::Acquire) == ticket {
                return Ok(());
            }
            let launches = self.launches.load(Ordering::Acquire);
            if launches.wrapping_sub(over) < std::mem::replace(&mut wanted, 1) {
                self.launch_after(launches, index)?;
            } else if checked.elapsed() > LIFETIME {
                // A kernel that has failed would never answer.
                self.stream.nudge()?;
                std::thread::yield_now();
                checked = Instant::now();
            }
            std::hint::spin_loop();
        }
    }

    /// Does nothing if another caller has seen to it, or is doing so.
    fn launch_after(&self, launch: u32, index: &Cagra) -> Result<()> {
        let launching = self.launching.try_lock();
        if matches!(launching, Err(TryLockError::WouldBlock)) || launch != self.launches.load(Ordering::Acquire) {
            return Ok(());
        }
        let (Post { count, layout, .. }, dim, mut work) = (self.post, index.dim(), self.stream.work());
        let mut space = WalkSpace::new(&self.plan, count, dim);
        let (queries, notes) = (space.scratch.reserve::<f32>(count * dim), space.scratch.reserve(count));
        let buffer = work.outer_scratch(space.scratch.bytes)?;
        let queries = DeviceMatrix::assemble(
            index.device(),
            queries.part_of(&buffer),
            Layout::dense(count, dim, ElementType::F32),
        );
        let pinned: Global<u8> = work.view(&Buffer::foreign(self.pinned.words().as_ptr() as u64, layout.bytes, None));
        let (ids, values, negated) =
            (self.post.ids.of(pinned), self.post.distances.of(pinned), index.metric().largest_first());
        let output =
            (Results { ids, values, width: self.k as u32, negated, partial: false }, self.post.verdicts.of(pinned));
        let scratch = work.view(&buffer);
        let serve = Serve {
            walk: index.walk(&self.plan, (&space, scratch), queries.kernel_rows(&mut work), output, &mut work),
            mailboxes: self.post.mailboxes.of(pinned),
            posted: self.post.queries.of(pinned),
            notes: notes.of(scratch),
            launch: launch.wrapping_add(1),
            nanoseconds: LIFETIME.as_nanos() as u32,
        };
        // SAFETY: each mailbox has a block, and its rows in both layouts. The pinned memory outlives the stream's work.
        unsafe { work.launch(serve, self.plan.grid(count)) }?;
        self.launches.store(serve.launch, Ordering::Release);
        drop(work);
        self.stream.nudge()
    }
}
