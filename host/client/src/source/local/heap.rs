//! The core's tables, on the heap.

use sa_core::memory::{Memory, Table};

/// A table that grows beyond this reserves room for the largest subnet. Only the pages that it uses
/// become resident, whereas each further move would leave a resident copy behind in the allocator.
const LARGE: usize = 4096;
const RESERVED: usize = 1 << 17;

pub(super) struct Heap;

impl Memory for Heap {
    type Table<T: Copy + Default + 'static> = HeapTable<T>;
}

#[derive(Default)]
pub(super) struct HeapTable<T>(Vec<T>);

impl<T: Copy + Default> Table<T> for HeapTable<T> {
    fn slots(&self) -> &[T] {
        &self.0
    }

    fn slots_mut(&mut self) -> &mut [T] {
        &mut self.0
    }

    fn grow(&mut self, len: usize) {
        if len > LARGE {
            self.0.reserve_exact(RESERVED.saturating_sub(self.0.len()));
        }
        self.0.resize(len.max(self.0.len()), T::default());
    }
}
