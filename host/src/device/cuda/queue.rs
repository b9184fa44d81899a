//! A CUDA stream as a queue.

use std::any::Any;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cust::sys;
use nearwarp_simt::emulator::Grid;

use super::context::Handle;
use super::modules::Modules;
use super::staging::Staging;
use super::status::{NOT_READY, check, driver};
use crate::base::Result;
use crate::device::driver::{Call, Event, Queue};

pub struct StreamQueue {
    stream: Handle<sys::CUstream_st>,
    modules: Arc<Modules>,
    staging: Arc<Staging>,
}

impl StreamQueue {
    /// An upload of up to this many bytes is copied once more, which takes less time than waiting for it.
    const MAX_UNAWAITED_BYTES: usize = 64 << 10;

    pub fn new(stream: Handle<sys::CUstream_st>, modules: Arc<Modules>, staging: Arc<Staging>) -> Self {
        Self { stream, modules, staging }
    }
}

impl Event for Handle<sys::CUevent_st> {
    fn is_reached(&self) -> Result<bool> {
        let _current = self.context.enter()?;
        // SAFETY: the event is live.
        match unsafe { sys::cuEventQuery(self.raw()) } as u32 {
            NOT_READY => Ok(false),
            code => check("cuEventQuery", code).map(|()| true),
        }
    }

    fn wait(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the event is live.
        unsafe { driver!(cuEventSynchronize(self.raw())) }
    }
}

impl Queue for StreamQueue {
    unsafe fn upload(&mut self, to: u64, from: &[u8]) -> Result<()> {
        let _current = self.stream.context.enter()?;
        let stream = self.stream.raw();
        // SAFETY: the caller vouches for the device range. The driver has read pageable memory when it returns. A
        // source that its owner pinned would be read later, so it is either copied to pageable memory or waited for.
        unsafe {
            match from.len() {
                0 => Ok(()),
                len @ ..=Self::MAX_UNAWAITED_BYTES => {
                    let pageable = from.to_vec();
                    driver!(cuMemcpyHtoDAsync_v2(to, pageable.as_ptr().cast(), len, stream))
                }
                Staging::WORTHWHILE.. => self.staging.upload(to, from, &self.stream),
                len => driver!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), len, stream)).and(self.synchronize()),
            }
        }
    }

    unsafe fn download(&mut self, from: u64, to: &mut [u8]) -> Result<()> {
        let _current = self.stream.context.enter()?;
        let stream = self.stream.raw();
        // SAFETY: the caller vouches for the device range, and the copy is over before `to` is given back.
        let copied = unsafe {
            match to.len() {
                0 => Ok(()),
                Staging::WORTHWHILE.. => self.staging.download(from, to, &self.stream),
                len => driver!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, len, stream)),
            }
        };
        copied.and(self.synchronize())
    }

    unsafe fn launch(&mut self, call: &dyn Call, grid: Grid) -> Result<()> {
        let _current = self.stream.context.enter()?;
        let function = self.modules.function(call.name())?;
        let mut parameters = [ptr::from_ref(call).cast::<c_void>().cast_mut()];
        let Grid { blocks, threads, shared_bytes } = grid;
        let stream = self.stream.raw();
        let parameters = parameters.as_mut_ptr();
        // SAFETY: the kernel's one parameter is the `repr(C)` struct behind `call`, which the driver copies.
        let code = unsafe {
            sys::cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                parameters,
                ptr::null_mut(),
            )
        };
        check(call.name(), code as u32)
    }

    fn record(&mut self) -> Result<Arc<dyn Event>> {
        let _current = self.stream.context.enter()?;
        let event = self.stream.context.new_event()?;
        // SAFETY: both handles are live.
        unsafe { driver!(cuEventRecord(event.raw(), self.stream.raw())) }?;
        Ok(Arc::new(event))
    }

    fn wait_for(&mut self, event: &dyn Event) -> Result<()> {
        let event: &Handle<sys::CUevent_st> = (event as &dyn Any).downcast_ref().expect("memory stays on its device");
        let _current = self.stream.context.enter()?;
        // SAFETY: both handles are live.
        unsafe { driver!(cuStreamWaitEvent(self.stream.raw(), event.raw(), 0)) }
    }

    fn synchronize(&mut self) -> Result<()> {
        let _current = self.stream.context.enter()?;
        // SAFETY: the stream is live.
        unsafe { driver!(cuStreamSynchronize(self.stream.raw())) }
    }

    fn nudge(&mut self) -> Result<()> {
        let _current = self.stream.context.enter()?;
        // SAFETY: the stream is live.
        match unsafe { sys::cuStreamQuery(self.stream.raw()) } as u32 {
            NOT_READY => Ok(()),
            code => check("cuStreamQuery", code),
        }
    }
}
