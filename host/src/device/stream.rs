//! Streams: a queue, the scratch memory that its work shares, and the buffers that its work still needs.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::Pod;
use nearwarp_kernels::copy::Fill;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::{Global, Kernel, Word};

use super::backend::{Event, Queue};
use super::{Buffer, Device, lock};
use crate::Result;

/// A sequence of work on a device. Calls that take a stream return once their work is queued.
///
/// What queued work reads or writes is kept alive until it has run. Dropping a stream waits for its work.
pub struct Stream {
    pub(super) device: Device,
    pub(super) lane: Mutex<Lane>,
}

pub(super) struct Lane {
    queue: Box<dyn Queue>,
    /// Work on one queue runs in order, so each call can reuse the last one's scratch at once.
    pub scratch: [Option<Buffer>; 2],
    in_flight: VecDeque<(Arc<dyn Event>, Vec<Buffer>)>,
}

impl Lane {
    pub fn new(queue: Box<dyn Queue>) -> Self {
        Self { queue, scratch: [None, None], in_flight: VecDeque::new() }
    }

    fn synchronize(&mut self) -> Result<()> {
        let outcome = self.queue.synchronize();
        self.in_flight.clear();
        outcome
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if !self.in_flight.is_empty() {
            _ = self.synchronize();
        }
    }
}

impl Stream {
    /// The device that this stream runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Waits for all the work that has been queued.
    pub fn synchronize(&self) -> Result<()> {
        lock(&self.lane).synchronize()
    }

    /// Sees that queued work gets under way, and reports any failure of it.
    pub(crate) fn nudge(&self) -> Result<()> {
        lock(&self.lane).queue.nudge()
    }

    /// An event that follows all the calls so far, unless they have run.
    pub(super) fn last_event(&self) -> Option<Arc<dyn Event>> {
        lock(&self.lane).in_flight.back().map(|(event, _)| event.clone())
    }

    pub(crate) fn work(&self) -> Work<'_> {
        let mut lane = lock(&self.lane);
        while lane.in_flight.front().is_some_and(|(event, _)| event.is_reached()) {
            lane.in_flight.pop_front();
        }
        Work { device: &self.device, lane, held: Vec::new(), awaited: 0 }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", &self.device).finish_non_exhaustive()
    }
}

/// One call's use of a stream. It is the only source of views, and holds each viewed buffer until the work has run.
pub struct Work<'a> {
    pub device: &'a Device,
    lane: MutexGuard<'a, Lane>,
    held: Vec<Buffer>,
    /// How many of `held` the queue already waits for.
    awaited: usize,
}

impl Work<'_> {
    pub fn view<T: Word>(&mut self, buffer: &Buffer) -> Global<T> {
        self.held.push(buffer.clone());
        // SAFETY: the buffer is now held until an event that follows every launch of this `Work`.
        unsafe { Global::from_raw(buffer.address(), buffer.bytes() as u64) }
    }

    pub fn view_if<T: Word>(&mut self, buffer: Option<&Buffer>) -> Global<T> {
        buffer.map_or(Global::ABSENT, |buffer| self.view(buffer))
    }

    /// The stream's scratch memory, grown if need be. Its contents are whatever the last call left.
    pub fn scratch(&mut self, bytes: usize) -> Result<Global<u8>> {
        self.scratch_buffer(bytes).map(|scratch| self.view(&scratch))
    }

    /// The same memory, for steps that take buffers.
    pub fn scratch_buffer(&mut self, bytes: usize) -> Result<Buffer> {
        self.scratch_at(0, bytes)
    }

    /// Other such memory, for what passes between the steps of a call, which each take [`Self::scratch`].
    pub fn outer_scratch(&mut self, bytes: usize) -> Result<Buffer> {
        self.scratch_at(1, bytes)
    }

    fn scratch_at(&mut self, level: usize, bytes: usize) -> Result<Buffer> {
        let kept = self.lane.scratch[level].take().filter(|scratch| scratch.bytes() >= bytes);
        let scratch = kept.map_or_else(|| self.device.allocate::<u8>(bytes), Ok)?;
        Ok(self.lane.scratch[level].insert(scratch).part::<u8>(0..bytes))
    }

    fn ready_queue(&mut self) -> Result<&mut dyn Queue> {
        for event in self.held[self.awaited..].iter().filter_map(Buffer::ready) {
            self.lane.queue.wait_for(event)?;
        }
        self.awaited = self.held.len();
        Ok(&mut *self.lane.queue)
    }

    pub fn upload<T: Pod>(&mut self, to: &Buffer, from: &[T]) -> Result<()> {
        assert!(size_of_val(from) <= to.bytes());
        self.held.push(to.clone());
        // SAFETY: the buffer is held, and large enough.
        unsafe { self.ready_queue()?.upload(to.address(), bytemuck::cast_slice(from)) }
    }

    /// Waits for the stream.
    pub fn download<T: Pod>(&mut self, from: &Buffer, to: &mut [T]) -> Result<()> {
        assert!(size_of_val(to) <= from.bytes());
        self.held.push(from.clone());
        // SAFETY: the buffer is held, and large enough.
        unsafe { self.ready_queue()?.download(from.address(), bytemuck::cast_slice_mut(to)) }
    }

    /// The whole buffer. Waits for the stream.
    pub fn read<T: Pod>(&mut self, from: &Buffer) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(from.bytes() / size_of::<T>());
        self.download(from, &mut values).map(|()| values)
    }

    pub fn fill(&mut self, buffer: &Buffer, value: u32) -> Result<()> {
        let words = self.view(buffer);
        // SAFETY: the buffer has this many words.
        unsafe { self.fill_view(words, buffer.bytes() / 4, value) }
    }

    /// # Safety
    /// The view comes from this `Work`, and has `len` words.
    pub unsafe fn fill_view(&mut self, words: Global<u32>, len: usize, value: u32) -> Result<()> {
        // SAFETY: the kernel takes any grid, and the caller vouches for the rest.
        unsafe { self.launch(Fill { words, len: len as u64, value }, self.device.hardware().strided_grid(len)) }
    }

    /// A new buffer with these values.
    pub fn upload_new<T: Pod>(&mut self, values: &[T]) -> Result<Buffer> {
        let buffer = self.device.allocate::<T>(values.len())?;
        self.upload(&buffer, values).map(|()| buffer)
    }

    /// Waits for what has been queued.
    pub fn wait(&mut self) -> Result<()> {
        self.lane.synchronize()
    }

    /// # Safety
    /// The views in `args` come from this `Work`, and they and the grid have the sizes that the kernel expects.
    pub unsafe fn launch<K: Kernel>(&mut self, args: K, grid: Grid) -> Result<()> {
        if grid.blocks == 0 {
            return Ok(());
        }
        // SAFETY: the views' buffers are held; the caller vouches for the rest.
        unsafe { self.ready_queue()?.launch(&args, grid) }
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        match self.lane.queue.record() {
            Ok(event) => self.lane.in_flight.push_back((event, std::mem::take(&mut self.held))),
            Err(_) => _ = self.lane.synchronize(),
        }
    }
}
