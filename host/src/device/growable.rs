//! Memory that grows without moving, because more is mapped into addresses that were reserved for it.

use std::sync::{Arc, Mutex};

use super::Device;
use super::buffer::{Buffer, Heap};
use super::driver::{Region, RegionSizes, Side};
use crate::base::{Error, Result, lock};

/// Bytes that kernels can reach, on the device or on the host. Growing gives a new value and leaves this one valid.
///
/// A small buffer grows by being copied, since mapping takes longer and rounds sizes up. So does any buffer on a device
/// that cannot map memory.
#[derive(Clone)]
pub struct Growable {
    pub side: Side,
    /// The most bytes that it is expected to reach.
    limit: usize,
    buffer: Buffer<u8>,
    /// The last step of growth, if the buffer is mapped.
    extension: Option<Arc<Extension>>,
}

/// A region, and how many of its bytes are in use.
struct Reservation {
    region: Box<dyn Region>,
    used: usize,
    limit: usize,
}

/// The bytes that one step of growth added to a region. Dropping it gives them back, so a change that fails leaves no
/// memory behind.
struct Extension {
    heap: Arc<Heap>,
    reservation: Arc<Mutex<Reservation>>,
    start: usize,
    end: usize,
    /// The bytes that count as the device's memory in use.
    charged: usize,
    _earlier: Option<Arc<Extension>>,
}

impl Drop for Extension {
    fn drop(&mut self) {
        let mut reservation = lock(&self.reservation);
        // SAFETY: every buffer that reaches beyond `start` held this extension, and queued work holds its buffers.
        unsafe { reservation.region.truncate(self.start) };
        reservation.used = self.start;
        self.heap.refund(self.charged);
    }
}

impl Growable {
    pub fn empty(side: Side, limit: usize) -> Self {
        Self { side, limit, buffer: Buffer::empty(), extension: None }
    }

    pub fn buffer(&self) -> &Buffer<u8> {
        &self.buffer
    }

    pub fn device_bytes(&self) -> usize {
        match self.side {
            Side::Device => self.extension.as_ref().map_or(self.buffer.len(), |last| last.end),
            Side::Host => 0,
        }
    }

    /// A buffer of at least `bytes` that starts with this one's values.
    pub fn grown(&self, device: &Device, bytes: usize) -> Result<Self> {
        if bytes <= self.buffer.len() {
            return Ok(self.clone());
        }
        let grown = device.making_room(|| self.resized(device, bytes))?;
        if grown.buffer.address() != self.buffer.address() && !self.buffer.is_empty() {
            device.blocking(|work| work.copy(&self.buffer, &grown.buffer))?;
        }
        Ok(grown)
    }

    /// A buffer of `bytes`: at the same address if that can be, and else with no values yet.
    fn resized(&self, device: &Device, bytes: usize) -> Result<Self> {
        let heap = &device.0.heap;
        let RegionSizes { step, smallest } = heap.driver.region_sizes(self.side);
        let end = bytes.checked_next_multiple_of(step).unwrap_or(usize::MAX);
        if let Some(last) = &self.extension {
            if end <= last.end {
                return Ok(self.over(last.clone(), bytes));
            }
            let mut reservation = lock(&last.reservation);
            // If a longer buffer of the same region is still alive, the next addresses are taken.
            if reservation.used == last.end && end <= reservation.limit {
                let charged = self.extend(heap, &mut reservation, end)?;
                drop(reservation);
                let reservation = last.reservation.clone();
                let _earlier = Some(last.clone());
                let extension = Extension { heap: heap.clone(), reservation, start: last.end, end, charged, _earlier };
                return Ok(self.over(Arc::new(extension), bytes));
            }
        }
        let limit = self.limit.next_multiple_of(step).max(end);
        let region = if bytes >= smallest { heap.driver.reserve(self.side, limit, end)? } else { None };
        let Some(region) = region else {
            return Ok(Self { buffer: self.plain(device, bytes)?, extension: None, ..*self });
        };
        let mut reservation = Reservation { region, used: 0, limit };
        let charged = self.extend(heap, &mut reservation, end)?;
        let reservation = Arc::new(Mutex::new(reservation));
        let extension = Extension { heap: heap.clone(), reservation, start: 0, end, charged, _earlier: None };
        Ok(self.over(Arc::new(extension), bytes))
    }

    /// Puts memory behind a region up to `end`, and returns the bytes that were counted as the device's.
    fn extend(&self, heap: &Heap, reservation: &mut Reservation, end: usize) -> Result<usize> {
        let added = end - reservation.used;
        let charged = if self.side == Side::Device { added } else { 0 };
        heap.charge(charged, || match reservation.region.extend(end)? {
            false if self.side == Side::Host => {
                Err(Error::invalid("keep_rows", format!("{added} more bytes of host memory cannot be page-locked")))
            }
            is_extended => Ok(is_extended.then_some(())),
        })?;
        reservation.used = end;
        Ok(charged)
    }

    fn over(&self, extension: Arc<Extension>, bytes: usize) -> Self {
        let address = lock(&extension.reservation).region.address();
        Self { buffer: Buffer::foreign(address, bytes).keeping(extension.clone()), extension: Some(extension), ..*self }
    }

    fn plain(&self, device: &Device, bytes: usize) -> Result<Buffer<u8>> {
        if self.side == Side::Device {
            return device.0.heap.allocate(bytes);
        }
        let pinned = device.pin(bytes.div_ceil(4))?;
        Ok(Buffer::foreign(pinned.words().as_ptr() as u64, bytes).keeping(pinned))
    }
}

#[cfg(test)]
mod tests {
    use super::{Growable, Side};
    use crate::device::Device;

    #[test]
    fn a_large_buffer_grows_in_place_and_gives_back_what_is_dropped() {
        let device = Device::auto().unwrap();
        for side in [Side::Device, Side::Host] {
            let small = Growable::empty(side, 1 << 30).grown(&device, 8).unwrap();
            device.blocking(|work| work.upload(&small.buffer().cast(), &[7u32, 9])).unwrap();
            let large = small.grown(&device, 16 << 20).unwrap();
            drop(small);
            let larger = large.grown(&device, 32 << 20).unwrap();
            assert_eq!(larger.buffer().address(), large.buffer().address());
            assert_eq!(device.memory_in_use(), if side == Side::Device { 32 << 20 } else { 0 });
            drop(larger);
            assert_eq!(device.memory_in_use(), large.device_bytes());
            assert_eq!(device.read(&large.buffer().cast::<u32>().slice(0..2)).unwrap(), [7, 9]);
        }
    }
}
