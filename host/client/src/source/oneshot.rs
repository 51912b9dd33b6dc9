//! A channel for one value. Each type of `mpsc` channel is about 8 kB of `ibwatch-lite`.

use std::sync::{Arc, Mutex, Once};

use crate::hub::lock;

struct Slot<T> {
    value: Mutex<Option<T>>,
    /// Complete once the sender is gone.
    closed: Once,
}

pub(super) struct Sender<T>(Arc<Slot<T>>);

pub(super) struct Receiver<T>(Arc<Slot<T>>);

pub(super) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let slot = Arc::new(Slot {
        value: Mutex::new(None),
        closed: Once::new(),
    });
    (Sender(slot.clone()), Receiver(slot))
}

impl<T> Sender<T> {
    pub(super) fn send(self, value: T) {
        *lock(&self.0.value) = Some(value);
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.closed.call_once(|| {});
    }
}

impl<T> Receiver<T> {
    /// Waits for the value. `None` if the sender was dropped without one.
    pub(super) fn recv(self) -> Option<T> {
        self.0.closed.wait();
        lock(&self.0.value).take()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn the_wait_ends_with_the_value_or_with_the_sender() {
        let (sender, receiver) = channel();
        thread::spawn(move || sender.send(7));
        assert_eq!(receiver.recv(), Some(7));

        let (sender, receiver) = channel::<u8>();
        thread::spawn(move || drop(sender));
        assert_eq!(receiver.recv(), None);
    }
}
