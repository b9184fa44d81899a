//! Devices, their memory, their streams, and copies of bytes, for a GPU, the CPU and the emulator.

mod buffer;
mod cache;
mod choice;
mod copy;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod driver;
mod emulator;
mod growable;
mod hardware;
#[cfg(feature = "unstable")]
mod lent;
mod stream;

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Pod;

pub use self::buffer::Buffer;
use self::buffer::Heap;
use self::cache::Cache;
pub use self::cache::{Cached, Evictable};
use self::choice::Choice;
pub use self::choice::DeviceOptions;
pub use self::copy::RowSet;
pub use self::cpu::{InstructionSet, Instructions, Memory, Processor};
use self::driver::Driver;
pub use self::driver::{Event, PinnedWords, Side};
pub use self::growable::Growable;
pub use self::hardware::Hardware;
use self::stream::StreamState;
pub use self::stream::{Stream, Work};
use crate::base::{Error, Result, lock};

/// Cached values, such as the copies that filters keep, may take one part in this many of a device's memory.
const CACHE_SHARE: usize = 8;

/// What a device is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The card's name, `cpu` or `emulator`.
    pub name: String,
    /// The GPU's number; `None` for the CPU and the emulator.
    pub ordinal: Option<usize>,
    /// The kernels in use: `sm_90a` or `sm_80`, or on the CPU, `avx512-vnni`, `avx-vnni`, `avx2` or `plain`.
    pub architecture: &'static str,
    /// Its memory, in bytes.
    pub memory: usize,
    /// How many threads the CPU works on; `None` for a GPU and the emulator.
    pub threads: Option<usize>,
    /// Why `auto` took this device, unless that is the first GPU.
    pub reason: Option<&'static str>,
}

impl DeviceInfo {
    fn new(name: &str, architecture: &'static str, memory: usize) -> Self {
        Self { name: name.into(), ordinal: None, architecture, memory, threads: None, reason: None }
    }
}

struct Opened {
    driver: Box<dyn Driver>,
    hardware: Hardware,
    info: DeviceInfo,
    /// This is present if the device is the CPU.
    processor: Option<&'static Processor>,
}

/// A GPU, the CPU or the emulator. Clones are the same device, and are cheap.
///
/// ```
/// use nearwarp::{Device, DeviceOptions};
///
/// let device = Device::open("auto", &DeviceOptions::new().memory_limit(1 << 30))?;
/// println!("{device}, with {} kernels", device.info().architecture);
/// # Ok::<(), nearwarp::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    /// The streams of blocking calls, with their scratch memory, between uses.
    idle: Mutex<Vec<StreamState>>,
    cache: Cache,
    heap: Arc<Heap>,
    hardware: Hardware,
    info: DeviceInfo,
    processor: Option<&'static Processor>,
    forces_int8: Option<bool>,
}

impl Device {
    /// The device that `NEARWARP_DEVICE` names, or else the first GPU.
    ///
    /// On a machine with no GPU this gives the CPU. A GPU that cannot be used is an error.
    pub fn auto() -> Result<Self> {
        Self::open("auto", &DeviceOptions::new())
    }

    /// The GPU with this number.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::choose(Choice::Cuda(ordinal), &DeviceOptions::new())
    }

    /// The CPU, on all its cores unless `NEARWARP_THREADS` asks for fewer.
    pub fn cpu() -> Result<Self> {
        Self::choose(Choice::Cpu, &DeviceOptions::new())
    }

    /// The emulator, which runs the GPU's kernels on the CPU, very slowly. It is for testing them.
    pub fn emulator() -> Result<Self> {
        Self::choose(Choice::Emulator, &DeviceOptions::new())
    }

    /// The device called `auto`, `cpu`, `emulator` or `cuda:N`.
    pub fn open(name: &str, options: &DeviceOptions) -> Result<Self> {
        Self::choose(Choice::parse("device", name)?, options)
    }

    fn choose(choice: Choice, options: &DeviceOptions) -> Result<Self> {
        let Opened { driver, mut hardware, info, processor } = choice.open(options)?;
        hardware.memory = hardware.memory.min(options.memory_limit.unwrap_or(usize::MAX));
        if options.has_least_shared_memory {
            hardware.shared_bytes = Hardware::LEAST_SHARED_BYTES;
        }
        let heap = Heap::new(driver, hardware.memory);
        let cache = Cache::new(hardware.memory / CACHE_SHARE);
        let forces_int8 = options.forces_int8;
        Ok(Self(Arc::new(Shared { idle: Mutex::default(), cache, heap, hardware, info, processor, forces_int8 })))
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// The bytes that this library holds on the device, scratch included.
    pub fn memory_in_use(&self) -> usize {
        self.0.heap.in_use()
    }

    /// Gives back to the driver the memory that is kept for reuse: blocking calls' scratch, what filters keep of the
    /// rows that they pass, and what was freed.
    pub fn release_scratch(&self) {
        self.0.cache.clear();
        lock(&self.0.idle).iter_mut().for_each(|state| state.scratch = [None, None]);
        self.0.heap.driver.trim();
    }

    /// Waits for all the work that other libraries have queued on the GPU. Memory of ours that they read can then be
    /// dropped.
    pub fn wait_for_others(&self) -> Result<()> {
        self.0.heap.driver.wait_for_others()
    }

    /// Has every allocation after this many more fail, to test what exhausted memory does. `usize::MAX` ends that.
    #[cfg(feature = "unstable")]
    pub fn allow_allocations(&self, count: usize) {
        self.0.heap.allowance.store(count, std::sync::atomic::Ordering::Relaxed);
    }

    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        Ok(self.stream_of(StreamState::new(self.0.heap.driver.new_queue()?)))
    }

    /// Wraps a `CUstream` that something else made. Keep the result: it holds the scratch that makes later calls warm.
    ///
    /// # Safety
    /// `handle` is null, for the default stream, or a stream of this GPU's primary context that outlives the result.
    pub unsafe fn wrap_stream(&self, handle: *mut c_void) -> Result<Stream> {
        // SAFETY: passed on to the caller.
        Ok(self.stream_of(StreamState::new(unsafe { self.0.heap.driver.wrap_queue(handle) }?)))
    }

    fn stream_of(&self, state: StreamState) -> Stream {
        Stream { device: self.clone(), state: Mutex::new(state) }
    }

    /// Runs `call` on a stream of its own, and waits for what it queued.
    pub(crate) fn blocking<T>(&self, call: impl FnOnce(&mut Work) -> Result<T>) -> Result<T> {
        let idle = lock(&self.0.idle).pop();
        let stream = idle.map_or_else(|| self.stream(), |state| Ok(self.stream_of(state)))?;
        let outcome = stream.work().and_then(|mut work| call(&mut work));
        let finished = stream.synchronize();
        lock(&self.0.idle).push(stream.state.into_inner().unwrap_or_else(PoisonError::into_inner));
        outcome.and_then(|value| finished.map(|()| value))
    }

    /// Room for `len` values.
    pub(crate) fn allocate<T>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        Ok(self.making_room(|| self.0.heap.allocate(bytes))?.cast())
    }

    /// Calls `take` for memory. If that is short, whatever is kept only for reuse is given up, and it is called again.
    fn making_room<T>(&self, take: impl Fn() -> Result<T>) -> Result<T> {
        take().or_else(|_| {
            self.release_scratch();
            take()
        })
    }

    /// Whether this many more bytes would fit, if whatever is kept only for reuse were given up.
    pub(crate) fn has_room_for(&self, bytes: usize) -> Result<bool> {
        if bytes > self.available_memory()? {
            self.release_scratch();
            return Ok(bytes <= self.available_memory()?);
        }
        Ok(true)
    }

    pub(crate) fn pin(&self, words: usize) -> Result<Box<dyn PinnedWords>> {
        self.0.heap.driver.pin(words)
    }

    pub(crate) fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.blocking(|work| work.upload_new(values))
    }

    pub(crate) fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        self.blocking(|work| work.read(buffer))
    }

    /// Foreign memory, to be read once the work now queued on `stream` has run.
    ///
    /// # Safety
    /// `stream` is as for [`Self::wrap_stream`], and the range stays valid while the buffer is in use.
    pub(crate) unsafe fn borrow<T>(&self, address: u64, len: usize, stream: *mut c_void) -> Result<Buffer<T>> {
        // SAFETY: passed on to the caller.
        let mut queue = unsafe { self.0.heap.driver.wrap_queue(stream) }?;
        Ok(Buffer::foreign(address, len).ready_after(queue.record()?))
    }

    pub(crate) fn available_memory(&self) -> Result<usize> {
        Ok(self.0.heap.driver.available()?.min(self.0.heap.limit - self.memory_in_use()))
    }

    /// The free memory, for planning work that needs about `wanted` bytes. Asking the driver takes longer than a small piece
    /// of work does, so for that only the device's own limit counts.
    pub(crate) fn available_for(&self, wanted: usize) -> Result<usize> {
        /// Work is small if it needs at most one part in this many of the memory.
        const SMALL_SHARE: usize = 1024;
        let memory = self.hardware().memory;
        if wanted > memory / SMALL_SHARE {
            return self.available_memory();
        }
        Ok(memory.saturating_sub(self.memory_in_use()))
    }

    /// Refuses a GPU that was opened before this process was forked.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.0.heap.driver.check_process()
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// Whether the first pass is to use int8, if that is not left to the rows.
    pub(crate) fn forces_int8(&self) -> Option<bool> {
        self.0.forces_int8
    }

    /// This is present if the device is the CPU.
    pub(crate) fn processor(&self) -> Option<&'static Processor> {
        self.0.processor
    }

    pub(crate) fn is_cpu(&self) -> bool {
        self.0.processor.is_some()
    }

    /// The most items that a build takes between two reports of progress, if each is like this many multiplications. A
    /// GPU ends even the largest piece that memory allows in about a second, and gains from large ones.
    pub(crate) fn items_per_piece(&self, work_per_item: usize) -> usize {
        /// A build is watched less closely than a search is.
        const SEARCH_PIECES: usize = 4;
        if self.is_cpu() { self.hardware().queries_per_piece(work_per_item / SEARCH_PIECES) } else { usize::MAX }
    }

    pub(crate) fn hardware(&self) -> &Hardware {
        &self.0.hardware
    }

    pub(crate) fn owns<T>(&self, buffer: &Buffer<T>) -> bool {
        buffer.is_from(&self.0.heap)
    }

    /// Two handles on one GPU, or on the CPU, share its memory, so they count as the same.
    pub(crate) fn check_same(&self, argument: &'static str, other: &Self) -> Result<()> {
        let is_same_gpu = self.info().ordinal.is_some_and(|own| other.info().ordinal == Some(own));
        if Arc::ptr_eq(&self.0, &other.0) || is_same_gpu || self.is_cpu() && other.is_cpu() {
            return Ok(());
        }
        Err(Error::invalid(argument, format!("belongs to another device ({other})")))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.info().ordinal {
            Some(ordinal) => write!(f, "cuda:{ordinal}, {}", self.info().name),
            None => f.write_str(&self.info().name),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(f)
    }
}
