//! Streams: a queue, the scratch memory that its work shares, and the buffers that its work still needs.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::Pod;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::{Global, Kernel, Word};

use super::Device;
use super::buffer::Buffer;
use super::driver::{Event, Queue};
use crate::base::{Result, lock};

/// A sequence of work on a device. Calls that take a stream return once their work is queued.
///
/// What queued work reads or writes is kept alive until it has run. Dropping a stream waits for its work.
pub struct Stream {
    pub(super) device: Device,
    pub(super) state: Mutex<StreamState>,
}

pub(super) struct StreamState {
    queue: Box<dyn Queue>,
    /// The inner and the outer scratch. Work on one queue runs in order, so each call can reuse the last one's at once.
    pub scratch: [Option<Buffer<u8>>; 2],
    /// The calls that may not have run yet, oldest first.
    in_flight: VecDeque<QueuedCall>,
}

/// The event that follows a call's work, and the buffers that the work uses.
type QueuedCall = (Arc<dyn Event>, Vec<Buffer<u8>>);

impl StreamState {
    pub fn new(queue: Box<dyn Queue>) -> Self {
        Self { queue, scratch: [None, None], in_flight: VecDeque::new() }
    }

    fn synchronize(&mut self) -> Result<()> {
        let outcome = self.queue.synchronize();
        self.in_flight.clear();
        outcome
    }

    /// Lets go of the buffers of the calls that have run.
    fn release_finished(&mut self) -> Result<()> {
        while let Some((event, _)) = self.in_flight.front()
            && event.is_reached()?
        {
            self.in_flight.pop_front();
        }
        Ok(())
    }
}

impl Drop for StreamState {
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
        lock(&self.state).synchronize()
    }

    /// Sees that queued work gets under way, and reports any failure of it.
    pub(crate) fn nudge(&self) -> Result<()> {
        lock(&self.state).queue.nudge()
    }

    /// An event that follows all the calls so far, unless they are known to have run.
    pub(crate) fn last_event(&self) -> Option<Arc<dyn Event>> {
        lock(&self.state).in_flight.back().map(|(event, _)| event.clone())
    }

    /// Takes the stream for one call.
    pub(crate) fn work(&self) -> Result<Work<'_>> {
        let mut state = lock(&self.state);
        state.release_finished()?;
        Ok(Work { device: &self.device, state, held: Vec::new(), awaited: 0 })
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
    state: MutexGuard<'a, StreamState>,
    held: Vec<Buffer<u8>>,
    /// How many of the held buffers have had their events passed to the queue.
    awaited: usize,
}

impl Work<'_> {
    /// A buffer as a kernel takes it.
    pub fn view<T: Word>(&mut self, buffer: &Buffer<T>) -> Global<T> {
        self.held.push(buffer.cast());
        // SAFETY: the buffer is now held until an event that follows every launch of this `Work`.
        unsafe { Global::from_raw(buffer.address(), buffer.bytes() as u64) }
    }

    /// The view of an optional buffer, which is absent if the buffer is.
    pub fn view_if<T: Word>(&mut self, buffer: Option<&Buffer<T>>) -> Global<T> {
        buffer.map_or(Global::ABSENT, |buffer| self.view(buffer))
    }

    /// A view of the stream's scratch memory, which is grown if need be. It holds whatever the last call left there.
    pub fn scratch(&mut self, bytes: usize) -> Result<Global<u8>> {
        let scratch = self.scratch_buffer(bytes)?;
        Ok(self.view(&scratch))
    }

    /// The memory of [`Self::scratch`], as a buffer.
    pub fn scratch_buffer(&mut self, bytes: usize) -> Result<Buffer<u8>> {
        self.scratch_at(0, bytes)
    }

    /// The memory that [`Self::scratch`] last gave, with what has been written to it since.
    pub fn last_scratch(&self) -> Buffer<u8> {
        self.state.scratch[0].clone().expect("scratch was asked for")
    }

    /// A second scratch area. It holds what passes between the steps of a call, while each step uses the first.
    pub fn outer_scratch(&mut self, bytes: usize) -> Result<Buffer<u8>> {
        self.scratch_at(1, bytes)
    }

    fn scratch_at(&mut self, level: usize, bytes: usize) -> Result<Buffer<u8>> {
        let kept = self.state.scratch[level].take().filter(|scratch| scratch.len() >= bytes);
        let scratch = kept.map_or_else(|| self.device.allocate(bytes), Ok)?;
        Ok(self.state.scratch[level].insert(scratch).slice(0..bytes))
    }

    /// The queue, once it has been told to wait for whatever writes the held buffers elsewhere.
    fn ready_queue(&mut self) -> Result<&mut dyn Queue> {
        for event in self.held[self.awaited..].iter().filter_map(Buffer::ready) {
            self.state.queue.wait_for(event)?;
        }
        self.awaited = self.held.len();
        Ok(&mut *self.state.queue)
    }

    /// Copies values over the start of a buffer.
    pub fn upload<T: Pod>(&mut self, to: &Buffer<T>, from: &[T]) -> Result<()> {
        assert!(from.len() <= to.len());
        self.held.push(to.cast());
        // SAFETY: the buffer is held, and large enough.
        unsafe { self.ready_queue()?.upload(to.address(), bytemuck::cast_slice(from)) }
    }

    /// A new buffer with these values.
    pub fn upload_new<T: Pod>(&mut self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.device.allocate(values.len())?;
        self.upload(&buffer, values)?;
        Ok(buffer)
    }

    /// Waits for the stream, and copies the start of a buffer to the host.
    pub fn download<T: Pod>(&mut self, from: &Buffer<T>, to: &mut [T]) -> Result<()> {
        assert!(to.len() <= from.len());
        self.held.push(from.cast());
        // SAFETY: the buffer is held, and large enough.
        unsafe { self.ready_queue()?.download(from.address(), bytemuck::cast_slice_mut(to)) }
    }

    /// Waits for the stream, and copies a whole buffer to the host.
    pub fn read<T: Pod>(&mut self, from: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(from.len());
        self.download(from, &mut values)?;
        Ok(values)
    }

    /// Waits for what has been queued.
    pub fn wait(&mut self) -> Result<()> {
        self.state.synchronize()
    }

    /// Waits, and lets go of the buffers that were held so far. Their views must not be used again.
    pub fn wait_and_release(&mut self) -> Result<()> {
        self.wait()?;
        self.held.clear();
        self.awaited = 0;
        Ok(())
    }

    /// # Safety
    /// The views in `args` come from this `Work` and were not released, and they and the grid have the sizes that the
    /// kernel expects.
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
        match self.state.queue.record() {
            Ok(event) => self.state.in_flight.push_back((event, std::mem::take(&mut self.held))),
            Err(_) => _ = self.state.synchronize(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::base::{Error, Result, lock};
    use crate::device::{Device, Event};

    struct Failing;

    impl Event for Failing {
        fn is_reached(&self) -> Result<bool> {
            Err(Error::Device { operation: "asking after an event", problem: "the device is lost".into() })
        }

        fn wait(&self) -> Result<()> {
            self.is_reached().map(drop)
        }
    }

    #[test]
    fn an_event_that_fails_is_reported_and_keeps_its_buffers() {
        let device = Device::emulator().unwrap();
        let stream = device.stream().unwrap();
        let buffers = vec![device.allocate(100).unwrap()];
        lock(&stream.state).in_flight.push_back((Arc::new(Failing), buffers));
        assert!(stream.work().is_err_and(|error| error.to_string().contains("the device is lost")));
        assert_eq!(device.memory_in_use(), 100);
    }
}
