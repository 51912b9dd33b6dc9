//! Random faults of everything at once, under the real OpenSM. Afterwards all must agree.
//!
//! `cargo xtask soak` runs it for longer, through `IBWATCH_SOAK_MINUTES` and `IBWATCH_SEED`.

mod agreement;
mod fabric;
mod faults;
mod site;
mod usage;
mod watcher;

use std::time::{Duration, Instant};
use std::{env, thread};

use crate::faults::Schedule;
use crate::site::Site;
use crate::usage::Usage;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
#[ignore = "slow: a minute of faults"]
fn after_random_faults_everything_agrees_with_the_fabric_and_memory_is_flat() {
    let (minutes, seed) = (
        setting("IBWATCH_SOAK_MINUTES", 1),
        setting("IBWATCH_SEED", 1),
    );
    println!("seed {seed}, for {minutes} min");
    let mut site = Site::start();
    agreement::expect_ports(&mut site);

    if minutes > 1 {
        usage::fill_caches(&mut site);
    }

    let (mut schedule, mut usage) = (Schedule::new(seed), Usage::default());
    let (start, length) = (Instant::now(), Duration::from_secs(60 * minutes));
    while start.elapsed() < length {
        print!("{:7.1} s ", start.elapsed().as_secs_f64());
        // The pause is part of the schedule: it is how long the faults last.
        thread::sleep(schedule.step(&mut site));
        usage.sample(&site);
    }
    schedule.finish(&mut site);

    // First with the cables that are still pulled, and then with a whole fabric.
    agreement::expect_ports(&mut site);
    site.fabric.repair(&site.lab);
    agreement::expect_ports(&mut site);
    agreement::expect_no_open_incident(&mut site);
    agreement::assert_sound_history(&site);
    usage.assert_flat();
}
