use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn hook() -> Hook {
    Hook::new("test".into(), "true".into())
}

fn retry(count: u32) -> Retry {
    Retry {
        count,
        ..Retry::default()
    }
}

/// A change of `port`, or with `None` an event of another kind.
fn event(seq: u64, port: Option<u64>) -> Passed {
    let (json, before) = ("".into(), Settled::Up);
    Passed {
        line: Line { seq, json },
        change: port.map(Guid).map(|guid| Change { guid, before }),
        is_wanted: true,
    }
}

/// Runs all that is due at `now` with this outcome, and returns the events that were given.
fn run_due(queue: &mut Queue<'_>, now: Instant, succeeded: bool) -> Vec<u64> {
    let mut given = Vec::new();
    while let Some(batch) = queue.start(now) {
        given.extend(batch.lines().map(|line| line.seq));
        queue.finish(now, batch, succeeded);
    }
    given
}

#[test]
fn the_wait_doubles_up_to_its_limit_and_the_retries_end() {
    let (hook, mut now) = (hook(), Instant::now());
    let mut queue = Queue::new(&hook, retry(11));
    queue.push(now, vec![event(1, Some(1))]);
    let mut waits = Vec::new();
    while let Some(at) = queue.poll_at(now) {
        waits.push((at - std::mem::replace(&mut now, at)).as_secs());
        assert_eq!(run_due(&mut queue, now, false), [1]);
    }
    assert_eq!(waits, [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    assert!(queue.oldest().is_none() && !queue.is_done_with(Guid(1)));
}

#[test]
fn a_newer_change_ends_a_retry_even_if_the_hook_does_not_want_it() {
    let (hook, now) = (hook(), Instant::now());
    let mut queue = Queue::new(&hook, retry(9));
    queue.push(now, (1..=3).map(|n| event(n, Some(n))).collect());
    assert_eq!(run_due(&mut queue, now, false), [1, 2, 3]);
    let unwanted = Passed {
        is_wanted: false,
        ..event(5, Some(2))
    };
    queue.push(now, vec![event(4, Some(1)), unwanted]);
    assert_eq!(run_due(&mut queue, now, true), [4]);
    assert_eq!(run_due(&mut queue, now + SECOND, true), [3]);
    assert!((1..=3).all(|port| queue.is_done_with(Guid(port))));
}

#[test]
fn events_of_other_kinds_wait_behind_a_retry_and_changes_of_ports_do_not() {
    let (hook, now) = (hook(), Instant::now());
    let mut queue = Queue::new(&hook, retry(1));
    queue.push(now, vec![event(1, None)]);
    assert_eq!(run_due(&mut queue, now, false), [1]);
    queue.push(now, vec![event(2, None), event(3, Some(1))]);
    assert_eq!(run_due(&mut queue, now, true), [3]);
    assert_eq!(run_due(&mut queue, now + SECOND, true), [1, 2]);
}

#[test]
fn a_full_queue_keeps_the_newest_change_of_each_port() {
    let (hook, now) = (hook(), Instant::now());
    let mut queue = Queue::new(&hook, retry(0));
    let flaps = (2..MAX_WAITING as u64 + 4).map(|seq| event(seq, Some(2)));
    queue.push(now, [event(1, Some(1))].into_iter().chain(flaps).collect());
    assert_eq!((queue.dropped, queue.waiting.len()), (3, MAX_WAITING));
    assert_eq!(queue.oldest(), Some(1));
}
