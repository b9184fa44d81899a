//! A kernel that stays for a while, and answers single queries as host threads post them. A block owns a mailbox.

use nearwarp_simt::{Global, block, kernel};

use super::{Cooperation, Walk};

/// The words of a mailbox in host memory. Each side's are on a cache line of their own.
pub struct Mailbox;

impl Mailbox {
    /// The host raises this once it has written a query.
    pub const ASKED: u32 = 0;
    /// The block makes this equal once it has written the results.
    pub const ANSWERED: u32 = 32;
    /// A block writes its launch's number here when it exits.
    pub const LEFT: u32 = 33;
    pub const WORDS: u32 = 64;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Serve {
    /// The walk has one query and one row of results for each block. Its f32 queries are in device memory, and its
    /// results are in host memory.
    pub walk: Walk,
    pub mailboxes: Global<u32>,
    /// The queries as they were posted.
    pub posted: Global<u32>,
    /// For each block, its start time and the ticket that it answered last. They are in memory because the walk leaves
    /// no registers for them.
    pub notes: Global<[u32; 2]>,
    pub launch: u32,
    /// A block starts no query after this long.
    pub nanoseconds: u32,
}

kernel!(serve_walk<A>(Serve), threads: 1024, blocks: 1, run: |args: Serve| args.serve());

impl Serve {
    fn serve(&self) {
        let mailbox = || self.mailboxes.row(block::index(), Mailbox::WORDS);
        let mut is_asked = false;
        if block::thread() == 0 {
            let answered = mailbox().poll(Mailbox::ANSWERED);
            self.notes.set(block::index(), [block::nanoseconds() as u32, answered]);
            // The first poll happens even if the time is already up, so that every launch makes progress.
            is_asked = mailbox().poll(Mailbox::ASKED) != answered;
        }
        loop {
            if block::thread() == 0 {
                let [started, answered] = self.notes.get(block::index());
                while !is_asked && (block::nanoseconds() as u32).wrapping_sub(started) < self.nanoseconds {
                    is_asked = mailbox().poll(Mailbox::ASKED) != answered;
                }
                block::fence_system();
            }
            if !block::sync_any(core::mem::take(&mut is_asked)) {
                break;
            }
            let dim = self.walk.queries.dim;
            let queries = self.walk.queries.bytes.cast::<u32>();
            let from = self.posted.row(block::index(), dim);
            let to = queries.row(block::index(), dim);
            block::for_each(dim as u32, |at| to.set(at, from.poll(at)));
            block::sync();
            Walk { cooperation: Cooperation::ALONE, left_out: Global::ABSENT, mask: Global::ABSENT, ..self.walk }
                .whole();
            block::sync();
            if block::thread() == 0 {
                let [started, answered] = self.notes.get(block::index());
                self.notes.set(block::index(), [started, answered.wrapping_add(1)]);
                block::fence_system();
                mailbox().publish(Mailbox::ANSWERED, answered.wrapping_add(1));
            }
        }
        if block::thread() == 0 {
            mailbox().publish(Mailbox::LEFT, self.launch);
        }
    }
}
