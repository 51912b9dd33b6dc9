//! One schedule: several daemons in a row on one state folder, and then the verdict.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ibwatch_client::Status;

use super::world::{Fabric, PORTS, SUBNETS, Source, changes_in, subnet_of};
use crate::feed::{FeedReader, Step};
use crate::hooks::dispatcher::{Context, Dispatcher};
use crate::hooks::queue::Batch;
use crate::hooks::{register, state_file};
use crate::logger::Logger;
use crate::pipeline::Pipeline;
use crate::settings::{Hook, Retention, Retry};

/// A way to break the product, which the property must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tampering {
    DeleteStateFile,
    NoRetries,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Disk {
    Free,
    /// It refuses what needs more space.
    Full,
    /// It refuses writes in place too.
    FullCopyOnWrite,
}

/// What outlives a daemon.
struct World {
    rng: Rng,
    now: Instant,
    fabric: Fabric,
    disk: Disk,
    /// Whether each port is up, by the last event that the program has acted on.
    acted_on: BTreeMap<u64, bool>,
    /// Whether a port may have been down when a daemon first saw it.
    has_lost_roster: bool,
    steps: Vec<String>,
}

struct Daemon<'a> {
    world: &'a mut World,
    pipeline: Pipeline,
    source: Source,
    reader: FeedReader<'a>,
    dispatcher: Dispatcher<'a>,
    running: Vec<Batch>,
}

/// The error is the property that was violated, and the steps.
pub(super) fn run(seed: u64, tampering: Option<Tampering>) -> Result<(), String> {
    // In memory if possible, because each daemon waits for the disk several times.
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
    let (dir, mut rng) = (dir.unwrap(), Rng::with_seed(seed));
    let mut hook = Hook::new("test".into(), "true".into());
    hook.events.push("port_up".into());
    hook.hold = Duration::from_secs([0, 2, 10][rng.usize(..3)]);
    hook.batch = Duration::from_secs([0, 3][rng.usize(..2)]);
    hook.concurrency = [1, 3][rng.usize(..2)];
    (hook.breaker.ports, hook.breaker.percent) = ([0, 0, 3][rng.usize(..3)], 0);
    hook.breaker.window = Duration::from_secs(10);
    let mut retry = Retry::default();
    if tampering != Some(Tampering::NoRetries) {
        retry.count = u32::MAX;
    }

    let daemons = rng.usize(1..6);
    let mut world = World {
        rng,
        now: Instant::now(),
        fabric: Fabric::default(),
        disk: Disk::Free,
        acted_on: BTreeMap::new(),
        has_lost_roster: false,
        steps: Vec::new(),
    };
    let outcome = (1..=daemons).try_for_each(|nth| {
        world.run_daemon(dir.path(), &hook, retry, [nth == 1, nth == daemons])?;
        if tampering == Some(Tampering::DeleteStateFile) {
            let _ = fs::remove_file(state_file::path_of(dir.path(), &hook.name));
        }
        Ok(())
    });
    let outcome = outcome.and_then(|()| world.check_convergence());
    outcome.map_err(|violation| format!("{violation}\n{hook:?}\n{}", world.steps.join("\n")))
}

impl World {
    fn run_daemon(
        &mut self,
        dir: &Path,
        hook: &Hook,
        retry: Retry,
        [is_first, is_last]: [bool; 2],
    ) -> Result<(), String> {
        if !is_first && self.rng.u8(..10) == 0 {
            self.steps.push("the journal is deleted".into());
            self.has_lost_roster = true;
            for name in ["journal.db", "journal.db-wal", "journal.db-shm"] {
                let _ = fs::remove_file(dir.join(name));
            }
        }
        if self.disk == Disk::FullCopyOnWrite {
            // The store could not have kept the refused events there.
            let _ = fs::remove_file(dir.join("spill"));
        }
        let logger = Logger::new(drop);
        let pipeline = Pipeline::open(dir, logger.clone()).unwrap();
        let (feed, published) = (pipeline.feed.clone(), pipeline.published.clone());
        let stats = register(std::slice::from_ref(hook), &feed, dir);
        let context = Context {
            state_dir: dir,
            feed: &feed,
            published: &published,
            logger: &logger,
        };
        let dispatcher = Dispatcher::open(hook, retry, &stats[0], context).unwrap();
        let mut daemon = Daemon {
            source: Source::resume(&published.get().roster),
            reader: feed.follow(dispatcher.position),
            running: Vec::new(),
            world: self,
            pipeline,
            dispatcher,
        };
        daemon.set_disk(daemon.world.disk);
        daemon.pipeline.start();
        if is_first {
            SUBNETS.into_iter().for_each(|subnet| daemon.sync(subnet));
            daemon.run_hook()?;
        }
        for _ in 0..daemon.world.rng.usize(..40) {
            daemon.step()?;
        }
        // A restart skips the deaths that a tripped breaker holds back, on purpose.
        if is_last || hook.breaker.ports > 0 {
            daemon.close_breaker()?;
        }
        match is_last {
            true => daemon.settle(),
            false => daemon.end(),
        }
    }

    fn check_convergence(&self) -> Result<(), String> {
        for port in 1..=PORTS {
            let up = !self.fabric.down.contains(&port);
            let got = self.acted_on.get(&port).copied();
            if got.map_or(!up && !self.has_lost_roster, |got| got != up) {
                return Err(format!(
                    "not converged: port {port} has up={up}, and the hook's last event up={got:?}"
                ));
            }
        }
        Ok(())
    }
}

impl Daemon<'_> {
    fn step(&mut self) -> Result<(), String> {
        let subnet = self.world.rng.u64(..2);
        match self.world.rng.u8(..20) {
            0..6 => {
                let port = self.world.rng.u64(1..=PORTS);
                self.toggle(port);
            }
            6 => {
                self.note(format!("subnet {subnet} is in a gap"));
                self.pipeline.admit(self.source.gap(subnet));
            }
            7..10 => self.sync(subnet),
            10..13 => {
                let seconds = self.world.rng.u64(1..12);
                self.wait(seconds);
            }
            13..16 if !self.running.is_empty() => {
                let nth = self.world.rng.usize(..self.running.len());
                let succeeded = self.world.rng.u8(..3) > 0;
                self.end_run(nth, succeeded);
            }
            16 => {
                // A stale file could still say that deaths are skipped.
                let kinds = 3 - usize::from(self.dispatcher.hook.breaker.ports > 0);
                let disks = [Disk::Free, Disk::Full, Disk::FullCopyOnWrite];
                let disk = disks[self.world.rng.usize(..kinds)];
                self.set_disk(disk);
            }
            17 => {
                self.note("retention deletes what it can".into());
                let (max_age, max_bytes) = (Duration::MAX, 0);
                self.pipeline.expire(Retention { max_age, max_bytes });
            }
            _ => {
                self.note("the cursor is saved".into());
                self.pipeline.tick(Status::default());
            }
        }
        // The hook's thread can lag.
        match self.world.rng.u8(..4) {
            0 => Ok(()),
            _ => self.run_hook(),
        }
    }

    fn note(&mut self, step: String) {
        self.world.steps.push(step);
    }

    fn wait(&mut self, seconds: u64) {
        self.note(format!("{seconds} s pass"));
        self.world.now += Duration::from_secs(seconds);
    }

    fn toggle(&mut self, port: u64) {
        let fabric = &mut self.world.fabric;
        let up = fabric.down.remove(&port);
        if !up {
            fabric.down.insert(port);
            fabric.ever_down.insert(port);
        }
        self.pipeline.admit(self.source.changes(fabric));
        self.note(format!("port {port} goes up={up}"));
    }

    fn sync(&mut self, subnet: u64) {
        self.note(format!("subnet {subnet} is synced"));
        let events = self.source.sync(subnet, &self.world.fabric);
        self.pipeline.admit(events);
    }

    fn set_disk(&mut self, disk: Disk) {
        self.note(format!("the disk is {disk:?}"));
        self.world.disk = disk;
        self.pipeline.refuse_writes(disk != Disk::Free);
        // A folder in the place of the state file's draft refuses a new file.
        let draft = self.dispatcher.context.state_dir.join("test.hook-new");
        let _ = match disk {
            Disk::Free => fs::remove_dir(draft),
            _ => fs::create_dir(draft),
        };
        if disk == Disk::FullCopyOnWrite {
            let file = &self.dispatcher.saver.as_ref().unwrap().file;
            file.lock().refuse_writes_in_place();
        }
    }

    /// What the hook's thread does, with the checks of each run that it starts.
    fn run_hook(&mut self) -> Result<(), String> {
        let now = self.world.now;
        loop {
            let step = self.reader.next(Duration::ZERO);
            self.dispatcher.take(now, &step, self.reader.position());
            self.pipeline.published.confirm(Instant::now());
            self.dispatcher.poll(now);
            match step {
                Step::End => return Ok(()),
                Step::Idle => break,
                Step::Events(_) | Step::Missed(_) => {}
            }
        }
        while let Some(batch) = self.dispatcher.start(now) {
            let changes = changes_in(&batch);
            self.note(format!("a run starts for {changes:?}"));
            let running: Vec<_> = self.running.iter().flat_map(changes_in).collect();
            for (port, up) in changes {
                if !self.source.synced.contains(&subnet_of(port)) {
                    return Err(format!("port {port} is given during its subnet's gap"));
                } else if !up && !self.world.fabric.ever_down.contains(&port) {
                    return Err(format!("port {port} has never been down"));
                } else if running.iter().any(|(other, _)| *other == port) {
                    return Err(format!("port {port} is in two runs at once"));
                }
            }
            self.running.push(batch);
        }
        Ok(())
    }

    /// A run that fails may or may not have acted.
    fn end_run(&mut self, nth: usize, succeeded: bool) {
        let batch = self.running.remove(nth);
        let (changes, has_acted) = (changes_in(&batch), succeeded || self.world.rng.bool());
        self.note(format!(
            "the run for {changes:?} ends: succeeded={succeeded}, acted={has_acted}"
        ));
        if has_acted {
            self.world.acted_on.extend(changes);
        }
        self.dispatcher.finish(self.world.now, batch, succeeded);
    }

    fn close_breaker(&mut self) -> Result<(), String> {
        SUBNETS.into_iter().for_each(|subnet| self.sync(subnet));
        let most = self.dispatcher.hook.breaker.ports;
        while most > 0 && self.world.fabric.down.len() > most {
            self.toggle(*self.world.fabric.down.first().unwrap());
        }
        self.run_hook()?;
        self.wait(11);
        self.run_hook()
    }

    /// Stops or crashes. The runs under way are cut short, and may or may not have acted.
    fn end(mut self) -> Result<(), String> {
        if self.world.rng.bool() {
            self.note("the daemon stops".into());
            self.pipeline.stop();
            self.run_hook()?;
            self.pipeline.close();
        }
        self.note("the daemon has ended".into());
        for batch in &self.running {
            if self.world.rng.bool() {
                self.world.acted_on.extend(changes_in(batch));
            }
        }
        // The fabric changes meanwhile.
        self.source.synced.clear();
        for port in 1..=PORTS {
            if self.world.rng.u8(..4) == 0 {
                let down = &mut self.world.fabric.down;
                if !down.remove(&port) {
                    down.insert(port);
                    self.world.fabric.ever_down.insert(port);
                }
                self.note(format!("port {port} changes"));
            }
        }
        Ok(())
    }

    /// From here on no run fails. The disk may stay full. The hook is woken only when it asks.
    fn settle(mut self) -> Result<(), String> {
        for _ in 0..1000 {
            self.run_hook()?;
            match self.dispatcher.poll_at(self.world.now) {
                _ if !self.running.is_empty() => self.end_run(0, true),
                Some(at) => self.world.now = at.max(self.world.now),
                None => return Ok(()),
            }
        }
        Err("the hook never comes to rest".into())
    }
}
