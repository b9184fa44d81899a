//! Typed windows on memory. The address space is part of the type, so that the GPU gets `ld.global` and `ld.shared`
//! in place of generic loads. Only the emulator looks at the length.

use core::marker::PhantomData;

use crate::sys;

pub(crate) const GLOBAL: u8 = 0;
pub(crate) const SHARED: u8 = 1;
pub(crate) const ANYWHERE: u8 = 2;

/// Device memory.
pub type Global<T> = View<T, GLOBAL>;
/// The block's shared memory.
pub type Shared<T> = View<T, SHARED>;
/// Global or shared memory, decided at run time.
pub type Anywhere<T> = View<T, ANYWHERE>;

/// A value that one instruction loads or stores. Its address must be a multiple of its size.
///
/// # Safety
/// The size is 1, 2, 4, 8 or 16 bytes, there is no padding, and every bit pattern is valid.
pub unsafe trait Word: Copy + Send + Sync + 'static {}

macro_rules! words {
    ($($word:ty),*) => {$(
        // SAFETY: plain numbers, and arrays of them, of the listed sizes.
        unsafe impl Word for $word {}
    )*};
}
words!(u8, u16, u32, f32, u64, f64, [u32; 2], [f32; 2], [u32; 4], [f32; 4], [u64; 2]);

/// An integer that counts elements.
pub trait Count: Copy {
    fn widen(self) -> u64;
}

macro_rules! counts {
    ($($integer:ty),*) => {$(
        impl Count for $integer {
            #[inline(always)]
            fn widen(self) -> u64 {
                self as u64
            }
        }
    )*};
}
counts!(i32, u32, u64, usize);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct View<T, const SPACE: u8> {
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    element: PhantomData<T>,
}

impl<T: Word, const SPACE: u8> View<T, SPACE> {
    const SIZE: u64 = size_of::<T>() as u64;

    #[inline(always)]
    pub(crate) const fn new(address: u64, bytes: u64) -> Self {
        Self { address, bytes, element: PhantomData }
    }

    #[inline(always)]
    #[track_caller]
    fn locate(self, index: impl Count) -> u64 {
        sys::check_bounds(index.widen(), self.bytes / Self::SIZE);
        self.address + index.widen() * Self::SIZE
    }

    #[inline(always)]
    #[track_caller]
    pub fn get(self, index: impl Count) -> T {
        sys::load::<T, SPACE>(self.locate(index))
    }

    #[inline(always)]
    #[track_caller]
    pub fn set(self, index: impl Count, value: T) {
        sys::store::<T, SPACE>(self.locate(index), value)
    }

    /// The view without its first `count` elements.
    #[inline(always)]
    pub fn skip(self, count: impl Count) -> Self {
        let skipped = count.widen() * Self::SIZE;
        Self::new(self.address + skipped, self.bytes.saturating_sub(skipped))
    }

    /// The first `count` elements.
    #[inline(always)]
    pub fn take(self, count: impl Count) -> Self {
        Self::new(self.address, self.bytes.min(count.widen() * Self::SIZE))
    }

    /// Row `row` of a matrix whose rows hold `width` elements.
    #[inline(always)]
    pub fn row(self, row: impl Count, width: impl Count) -> Self {
        self.skip(row.widen() * width.widen()).take(width)
    }

    #[inline(always)]
    pub fn cast<U: Word>(self) -> View<U, SPACE> {
        View::new(self.address, self.bytes)
    }
}

impl<const SPACE: u8> View<u32, SPACE> {
    /// Returns the value before the addition.
    #[inline(always)]
    #[track_caller]
    pub fn atomic_add(self, index: impl Count, value: u32) -> u32 {
        sys::atomic_add::<SPACE>(self.locate(index), value)
    }

    #[inline(always)]
    #[track_caller]
    pub fn atomic_min(self, index: impl Count, value: u32) {
        sys::atomic_min::<SPACE>(self.locate(index), value)
    }

    /// Stores `value` if the element is `expected`. Returns what it was.
    #[inline(always)]
    #[track_caller]
    pub fn compare_swap(self, index: impl Count, expected: u32, value: u32) -> u32 {
        sys::compare_swap::<SPACE>(self.locate(index), expected, value)
    }
}

impl Global<u32> {
    /// A load of what another block, or the host, may be writing.
    #[inline(always)]
    #[track_caller]
    pub fn poll(self, index: impl Count) -> u32 {
        sys::poll(self.locate(index))
    }

    /// A store that another block, or the host, may be polling for.
    #[inline(always)]
    #[track_caller]
    pub fn publish(self, index: impl Count, value: u32) {
        sys::publish(self.locate(index), value)
    }
}

impl Global<u64> {
    #[inline(always)]
    #[track_caller]
    pub fn atomic_min(self, index: impl Count, value: u64) {
        sys::atomic_min_u64(self.locate(index), value)
    }

    /// Returns the value before the addition, which wraps.
    #[inline(always)]
    #[track_caller]
    pub fn atomic_add(self, index: impl Count, value: u64) -> u64 {
        sys::atomic_add_u64(self.locate(index), value)
    }
}

impl<T: Word> Global<T> {
    /// Starts to bring an element, and what lies beside it, into the L2 cache.
    #[inline(always)]
    #[track_caller]
    pub fn prefetch(self, index: impl Count) {
        sys::prefetch(self.locate(index))
    }

    /// As [`Self::prefetch`], into the L1 cache of this block's multiprocessor.
    #[inline(always)]
    #[track_caller]
    pub fn prefetch_to_l1(self, index: impl Count) {
        sys::prefetch_to_l1(self.locate(index))
    }

    /// An optional argument that is not given.
    pub const ABSENT: Self = Self::new(0, 0);

    /// # Safety
    /// The range must be memory of the device, and stay so until every launch that is given the view has ended.
    pub const unsafe fn from_raw(address: u64, bytes: u64) -> Self {
        Self::new(address, bytes)
    }

    #[inline(always)]
    pub fn is_present(self) -> bool {
        self.address != 0
    }

    /// How many elements the view starts past a 16-byte boundary.
    #[inline(always)]
    pub fn misalignment(self) -> u32 {
        (self.address % 16 / Self::SIZE) as u32
    }

    #[inline(always)]
    pub fn anywhere(self) -> Anywhere<T> {
        View::new(self.address, self.bytes)
    }
}

impl<T: Word> Shared<T> {
    #[inline(always)]
    pub fn anywhere(self) -> Anywhere<T> {
        View::new(sys::shared_to_generic(self.address), self.bytes)
    }
}

impl Shared<[u32; 4]> {
    /// A store under a predicate. LLVM would make a branch of `if`, or merge several into a choice among registers.
    #[inline(always)]
    #[track_caller]
    pub fn set_if(self, condition: bool, index: u32, value: [u32; 4]) {
        if condition {
            self.locate(index);
        }
        sys::store_shared_if(condition, self.skip(index).address as u32, value)
    }
}
