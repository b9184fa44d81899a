//! The host's side of the persistent kernel. A caller borrows a mailbox in pinned memory, posts its query, and polls.
//!
//! The kernel exits by itself after a few milliseconds. While queries keep coming, their callers keep one more launch
//! queued behind it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use nearwarp_kernels::exact::ACCEPTED;
use nearwarp_kernels::walk::{Mailbox, Serve};

use super::walk::{walk_arguments, walk_plan};
use crate::backend::gpu::plan::{Entry, Region, ScratchLayout, WalkPlan, WalkSpace};
use crate::base::{ElementType, Result, lock, value_out_of_range};
use crate::data::{DeviceMatrix, DeviceNeighbors, Layout, MatrixView, Neighbors};
use crate::device::{Buffer, PinnedWords, Stream};
use crate::ops::{QueryServers, Request};
use crate::store::SearchGraph;

/// A block starts no query after this, so that a launch and the one behind it are over within 10 ms.
const LIFETIME: Duration = Duration::from_millis(4);
/// A block holds its multiprocessor, so most are left to other work.
const MULTIPROCESSORS_PER_MAILBOX: usize = 4;
const MIN_MAILBOXES: usize = 2;
/// Searches with yet other settings, or with more results than this, are launched in the usual way.
const MAX_SERVERS: usize = 4;
const MAX_SERVED_K: usize = 1024;

/// A server for each plan and k that has been asked for.
#[derive(Default)]
pub struct PersistentKernels(Mutex<Vec<Arc<Server>>>);

impl PersistentKernels {
    /// The server that follows this plan. It is started now if there is none, unless there are too many.
    fn server_for(&self, graph: &SearchGraph, plan: &WalkPlan, k: usize) -> Result<Option<Arc<Server>>> {
        let mut servers = lock(&self.0);
        let known = servers.iter().find(|server| server.plan == *plan && server.k == k).cloned();
        if known.is_some() || servers.len() == MAX_SERVERS || k > MAX_SERVED_K {
            return Ok(known);
        }
        servers.push(Arc::new(Server::new(graph, plan, k)?));
        Ok(servers.last().cloned())
    }
}

impl QueryServers for PersistentKernels {
    fn answer(&self, graph: &SearchGraph, request: &Request, query: MatrixView) -> Result<Option<Neighbors>> {
        let settings = request.settings;
        let is_plain = settings.start_nodes.is_none()
            && !settings.is_filtered()
            && request.steps.is_none()
            && !graph.rows.matrix.is_in_file();
        if !(is_plain && request.k > 0 && query.rows() == 1 && query.is_on_host()) {
            return Ok(None);
        }
        let plan = walk_plan(graph, request)?.filter(|plan| plan.is_persistent && plan.entry == Entry::Landmarks);
        let Some(plan) = plan else { return Ok(None) };
        let Some(server) = self.server_for(graph, &plan, request.k)? else { return Ok(None) };
        server.answer(graph, &query.to_host()?.to_f32_vec()).map(Some)
    }

    fn stop(&self) -> Result<()> {
        lock(&self.0).drain(..).try_for_each(|server| server.stream.synchronize())
    }
}

struct Server {
    /// This comes first so that it is dropped first. That waits for the kernel, which reads the pinned memory.
    stream: Stream,
    pinned: Box<dyn PinnedWords>,
    plan: WalkPlan,
    k: usize,
    post: Post,
    /// How many launches there have been. `launching` is held during each one.
    launches: AtomicU32,
    launching: Mutex<()>,
    /// The mailboxes that no caller is using.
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
    query_status: Region<u32>,
    layout: ScratchLayout,
}

impl Server {
    fn new(graph: &SearchGraph, plan: &WalkPlan, k: usize) -> Result<Self> {
        let device = graph.rows.device();
        let mut layout = ScratchLayout::default();
        let count = (device.hardware().multiprocessors as usize / MULTIPROCESSORS_PER_MAILBOX).max(MIN_MAILBOXES);
        let post = Post {
            count,
            mailboxes: layout.reserve(count * Mailbox::WORDS as usize),
            queries: layout.reserve(count * graph.rows.matrix.dim()),
            ids: layout.reserve(count * k),
            distances: layout.reserve(count * k),
            query_status: layout.reserve(count),
            layout,
        };
        Ok(Self {
            stream: device.stream()?,
            pinned: device.pin(layout.bytes / 4)?,
            plan: plan.clone(),
            k,
            post,
            launches: AtomicU32::new(0),
            launching: Mutex::new(()),
            free: Mutex::new((0..count).collect()),
            freed: Condvar::new(),
        })
    }

    /// `graph` is the one that the server was made for, and `query` has its dimension.
    fn answer(&self, graph: &SearchGraph, query: &[f32]) -> Result<Neighbors> {
        // Posting a query calls no driver function, and a forked child does not inherit the pinned memory.
        graph.rows.device().check_process()?;
        let free = self.freed.wait_while(lock(&self.free), |free| free.is_empty());
        let mailbox = free.unwrap_or_else(PoisonError::into_inner).pop().expect("one is free");
        let answer = self.ask(mailbox, graph, query);
        lock(&self.free).push(mailbox);
        self.freed.notify_one();
        answer
    }

    /// One mailbox's share of a region of the pinned memory.
    fn words<T>(&self, region: Region<T>, mailbox: usize) -> &[AtomicU32] {
        let words = &self.pinned.words()[region.bytes().start / 4..region.bytes().end / 4];
        &words[mailbox * words.len() / self.post.count..][..words.len() / self.post.count]
    }

    fn ask(&self, mailbox: usize, graph: &SearchGraph, query: &[f32]) -> Result<Neighbors> {
        let flags = self.words(self.post.mailboxes, mailbox);
        let [asked, answered, left] =
            [Mailbox::ASKED, Mailbox::ANSWERED, Mailbox::LEFT].map(|word| &flags[word as usize]);
        let mut ticket = asked.load(Ordering::Relaxed);
        // A caller whose launch failed has left its query there, which a block may be reading.
        if ticket != answered.load(Ordering::Acquire) {
            self.wait_for(ticket, [answered, left], graph)?;
        }
        let posted = self.words(self.post.queries, mailbox);
        posted.iter().zip(query).for_each(|(word, value)| word.store(value.to_bits(), Ordering::Relaxed));
        ticket = ticket.wrapping_add(1);
        asked.store(ticket, Ordering::Release);
        self.wait_for(ticket, [answered, left], graph)?;

        let load = |word: &AtomicU32| word.load(Ordering::Relaxed);
        let status = load(&self.words(self.post.query_status, mailbox)[0]);
        if status != ACCEPTED {
            return Err(value_out_of_range("queries", 0, status as usize, query.len()));
        }
        let ids = self
            .words(self.post.ids, mailbox)
            .chunks(2)
            .map(|id| u64::from(load(&id[1])) << 32 | u64::from(load(&id[0])));
        let distances = self.words(self.post.distances, mailbox).iter().map(load).map(f32::from_bits);
        Ok(Neighbors::from_parts(ids.collect(), distances.collect(), 1, self.k))
    }

    /// Polls until the query with this ticket is answered, and launches the kernel whenever none is left to answer it.
    /// The first poll also queues a spare launch, so that the next query finds one running.
    fn wait_for(&self, ticket: u32, [answered, left]: [&AtomicU32; 2], graph: &SearchGraph) -> Result<()> {
        let mut checked = Instant::now();
        let mut wanted = 2;
        loop {
            let over = left.load(Ordering::Acquire);
            if answered.load(Ordering::Acquire) == ticket {
                return Ok(());
            }
            let launches = self.launches.load(Ordering::Acquire);
            if launches.wrapping_sub(over) < std::mem::replace(&mut wanted, 1) {
                self.launch_after(launches, graph)?;
            } else if checked.elapsed() > LIFETIME {
                // A kernel that has failed would never answer.
                self.stream.nudge()?;
                std::thread::yield_now();
                checked = Instant::now();
            }
            std::hint::spin_loop();
        }
    }

    /// Queues the launch that follows number `launch`, unless another caller has done that or is doing it.
    fn launch_after(&self, launch: u32, graph: &SearchGraph) -> Result<()> {
        let launching = self.launching.try_lock();
        if matches!(launching, Err(TryLockError::WouldBlock)) || launch != self.launches.load(Ordering::Acquire) {
            return Ok(());
        }
        let Post { count, layout, .. } = self.post;
        let device = graph.rows.device();
        let dim = graph.rows.matrix.dim();
        let mut work = self.stream.work()?;
        let mut space = WalkSpace::new(&self.plan, count, dim);
        let queries = space.scratch.reserve::<f32>(count * dim);
        let notes = space.scratch.reserve(count);
        let buffer = work.outer_scratch(space.scratch.bytes)?;
        let queries =
            DeviceMatrix::assemble(device, queries.part_of(&buffer), Layout::dense(count, dim, ElementType::F32));
        let pinned = Buffer::foreign(self.pinned.words().as_ptr() as u64, layout.bytes);
        let ids = self.post.ids.part_of(&pinned);
        let distances = self.post.distances.part_of(&pinned);
        let output = DeviceNeighbors::over(device, ids, distances, self.post.query_status.part_of(&pinned), self.k);
        let pinned = work.view(&pinned);
        let scratch = work.view(&buffer);
        let serve = Serve {
            walk: walk_arguments(graph, &self.plan, &space, scratch, &queries, &output, &mut work),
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
