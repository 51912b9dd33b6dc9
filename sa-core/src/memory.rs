//! Storage that the caller lends, for the tables that grow with the fabric.

use core::marker::PhantomData;

pub use crate::probe::{CounterSlot, PortCounterSlot};
pub use crate::report::Seen;
#[doc(hidden)]
pub use crate::roster::Hint;
use crate::roster::Hinted;
pub use crate::roster::Slot;
pub use crate::topology::{CableSlot, PortRate, RateSlot};

/// A slice of entries, which may be able to grow.
pub trait Table<T> {
    /// The entries.
    fn slots(&self) -> &[T];
    /// The entries, mutably.
    fn slots_mut(&mut self) -> &mut [T];
    /// Appends default entries until there are `len`, if this table can.
    fn grow(&mut self, len: usize);

    /// The index that the client keeps beside its table of ports. No other table has one.
    #[doc(hidden)]
    fn hints(&self) -> &[Hint] {
        &[]
    }

    /// That index, mutably.
    #[doc(hidden)]
    fn hints_mut(&mut self) -> &mut [Hint] {
        &mut []
    }
}

impl<T> Table<T> for &mut [T] {
    fn slots(&self) -> &[T] {
        self
    }

    fn slots_mut(&mut self) -> &mut [T] {
        self
    }

    fn grow(&mut self, _len: usize) {}
}

/// A table in a collection such as `Vec`, which grows as the client needs.
#[derive(Clone, Debug, Default)]
pub struct Growing<V>(V);

impl<T: Copy + Default, V: AsRef<[T]> + AsMut<[T]> + Extend<T>> Table<T> for Growing<V> {
    fn slots(&self) -> &[T] {
        self.0.as_ref()
    }

    fn slots_mut(&mut self) -> &mut [T] {
        self.0.as_mut()
    }

    fn grow(&mut self, len: usize) {
        let more = len.saturating_sub(self.slots().len());
        self.0.extend(core::iter::repeat_n(T::default(), more));
    }
}

/// The kind of [`Table`] that a client uses.
///
/// ```
/// use sa_core::memory::{Growing, Memory};
///
/// struct Heap;
/// impl Memory for Heap {
///     type Table<T: Copy + Default + 'static> = Growing<Vec<T>>;
/// }
/// ```
pub trait Memory {
    /// A table of `T`, whose default is empty.
    type Table<T: Copy + Default + 'static>: Table<T> + Default;

    /// If false, the client keeps no cables and sends no probes whatever it is asked to do, and
    /// firmware does not link the code for that.
    const HAS_CABLES: bool = true;
}

/// The table of ports as the client holds it.
pub(crate) type PortTable<M, E> = Hinted<<M as Memory>::Table<Slot>, <E as Memory>::Table<Hint>>;

/// Tables of a fixed size, borrowed for `'a`.
#[derive(Debug)]
pub struct Lent<'a>(PhantomData<&'a mut ()>);

impl<'a> Memory for Lent<'a> {
    type Table<T: Copy + Default + 'static> = &'a mut [T];
}

/// Tables that are always empty, and take no space.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoTables;

impl Memory for NoTables {
    type Table<T: Copy + Default + 'static> = Self;
}

impl<T> Table<T> for NoTables {
    fn slots(&self) -> &[T] {
        &[]
    }

    fn slots_mut(&mut self) -> &mut [T] {
        &mut []
    }

    fn grow(&mut self, _len: usize) {}
}

/// All that a client borrows. The default is for tables that grow.
///
/// `M` gives the tables of ports, Reports and cables. `E` gives those of rates and error counters,
/// and an index that finds ports faster. A client has none of these unless its tables are
/// [`extended`](Self::extended).
// Any further table must come from `E`. Callers that are generic over `M` bound its three tables
// one by one to make a client `Send` or `Sync`.
pub struct Tables<M: Memory, E: Memory = NoTables> {
    pub(crate) ports: M::Table<Slot>,
    pub(crate) reports: M::Table<Seen>,
    pub(crate) cables: M::Table<CableSlot>,
    pub(crate) cable_rates: E::Table<RateSlot>,
    pub(crate) port_rates: E::Table<PortRate>,
    pub(crate) cable_counters: E::Table<CounterSlot>,
    pub(crate) port_counters: E::Table<PortCounterSlot>,
}

impl<M: Memory> Tables<M> {
    /// One [`Slot`] holds one port, alive or remembered; one [`Seen`] holds one recent Report.
    pub fn new(ports: M::Table<Slot>, reports: M::Table<Seen>) -> Self {
        Self {
            ports,
            reports,
            cables: Default::default(),
            cable_rates: NoTables,
            port_rates: NoTables,
            cable_counters: NoTables,
            port_counters: NoTables,
        }
    }

    /// Adds the tables of rates and error counters, and the index of ports. All start empty, so
    /// tables that cannot grow also need [`with_rates`](Tables::with_rates) or
    /// [`with_counters`](Tables::with_counters).
    pub fn extended(self) -> Tables<M, M> {
        Tables {
            ports: self.ports,
            reports: self.reports,
            cables: self.cables,
            cable_rates: Default::default(),
            port_rates: Default::default(),
            cable_counters: Default::default(),
            port_counters: Default::default(),
        }
    }
}

impl<M: Memory, E: Memory> Tables<M, E> {
    /// Lends room for the topology too: one [`CableSlot`] for each switch port in use.
    pub fn with_cables(self, cables: M::Table<CableSlot>) -> Self {
        Self { cables, ..self }
    }
}

impl<M: Memory> Tables<M, M> {
    /// Lends room for rates too: a [`RateSlot`] for each [`CableSlot`], and a [`PortRate`] for each
    /// [`Slot`]. Tables that grow do so only while rates are wanted.
    pub fn with_rates(self, cables: M::Table<RateSlot>, ports: M::Table<PortRate>) -> Self {
        Self {
            cable_rates: cables,
            port_rates: ports,
            ..self
        }
    }

    /// Lends room for error counters too: a [`CounterSlot`] for each [`CableSlot`], and a
    /// [`PortCounterSlot`] for each [`Slot`]. Tables that grow do so only while counters are wanted.
    pub fn with_counters(
        self,
        cables: M::Table<CounterSlot>,
        ports: M::Table<PortCounterSlot>,
    ) -> Self {
        Self {
            cable_counters: cables,
            port_counters: ports,
            ..self
        }
    }
}

impl<M: Memory> Default for Tables<M> {
    fn default() -> Self {
        Self::new(Default::default(), Default::default())
    }
}

impl<M: Memory, E: Memory> core::fmt::Debug for Tables<M, E> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Tables")
            .field("ports", &self.ports.slots().len())
            .field("reports", &self.reports.slots().len())
            .field("cables", &self.cables.slots().len())
            .finish()
    }
}

/// The entry at `index`, for which the table is grown if it can be.
pub(crate) fn entry<T>(table: &mut impl Table<T>, index: usize) -> Option<&mut T> {
    if index >= table.slots().len() {
        table.grow((index + 1).next_multiple_of(64));
    }
    table.slots_mut().get_mut(index)
}

/// The size that a full hash table grows to. The steps are small, since all of it becomes resident.
pub(crate) fn next_size(len: usize) -> usize {
    len + (len / 8).max(64)
}

/// Spreads `key` evenly over `0..buckets`, for the tables' hash chains.
pub(crate) fn bucket(key: u64, buckets: usize) -> usize {
    let hash = (key ^ key >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    ((hash * buckets as u64) >> 32) as usize
}
