//! `ibwatch daemon --check`: the settings as they were understood.

use std::time::Duration;

use ibwatch_client::Target;
use ibwatch_client::event::ErrorCounter;
use ibwatch_daemon::{Hook, Retry, Settings};
use ibwatch_insight::Expectations;
use ibwatch_lite::args::Remote;
use ibwatch_lite::describe::{counted, joined};
use ibwatch_lite::failure::{Exit, Result};
use ibwatch_lite::output::Output;

use super::args::Args;
use crate::config::Config;

pub(super) fn show(args: &Args, config: &Config, publishing: Option<String>) -> Result<Exit> {
    let mut lines = vec![match &config.path {
        Some(path) => format!("{} is valid", path.display()),
        None => "there is no configuration file; the defaults apply".into(),
    }];
    lines.extend(service(&config.settings));
    lines.extend(fabric(args)?);
    lines.extend(config.settings.causes.map(|flaps| match flaps.count {
        0 => "flapping: never reported".into(),
        count => format!("flapping: {count} times within {}", span(flaps.window)),
    }));
    lines.extend(health(args, &config.expectations));
    lines.extend(publishing.map(|publishing| format!("nats: {publishing}")));
    for table in &config.settings.hooks {
        lines.extend(hook(table));
        lines.extend(config.retries.get(&table.name).and_then(retries));
    }

    let mut out = Output::new();
    lines.iter().try_for_each(|line| out.line(line))?;
    out.flush().map(|()| Exit::Success)
}

fn service(settings: &Settings) -> [String; 3] {
    let Settings {
        state_dir,
        retention,
        socket,
        metrics,
        ..
    } = settings;
    let (dir, age) = (state_dir.display(), span(retention.max_age));
    let (path, mode, clients) = (socket.path.display(), socket.mode, socket.max_clients);
    let public = match socket.is_public() {
        true => " (every user may read)",
        false => "",
    };
    let group = socket
        .group
        .map_or("the daemon's".into(), |group| group.to_string());
    [
        format!(
            "journal: in {dir}, up to {age} and {} bytes",
            retention.max_bytes
        ),
        format!("socket: {path}, group {group}, mode {mode:04o}{public}, up to {clients} clients"),
        match (metrics.listen, metrics.per_port) {
            (None, _) => "metrics: off".into(),
            (Some(address), true) => format!("metrics: on {address}"),
            (Some(address), false) => format!("metrics: on {address}, without ports"),
        },
    ]
}

fn fabric(args: &Args) -> Result<[String; 3]> {
    let fabric = &args.fabric;
    let source = match (&fabric.from, &fabric.sim) {
        (Some(Remote::Unix(path)), _) => format!("the daemon at {}", path.display()),
        (Some(Remote::Dpu(address)), _) => format!("the DPU agent at {address}"),
        (Some(Remote::Nats(_)), _) => "NATS".into(),
        (None, Some(scenario)) => format!("the simulated fabric {scenario}"),
        (None, None) => {
            let port = match fabric.port {
                Some(port) => format!("port {port}"),
                None if fabric.all_ports => "every port".into(),
                None => "one port on each subnet".into(),
            };
            let device = fabric.device.as_deref().unwrap_or("any device");
            format!("{port}, of {device}")
        }
    };
    let early = args.probing.probe.then(|| "early warning".into());
    let beat = args
        .probing
        .heartbeat
        .map(|every| format!("a heartbeat every {}", span(every)));
    let probing: Vec<String> = early.into_iter().chain(beat).collect();
    Ok([
        format!("source: {source}"),
        format!(
            "subscribes to: {}",
            joined(args.traps.load()?.topics(), ", ")
        ),
        match probing.is_empty() {
            true => "probing: off".into(),
            false => format!(
                "probing: {}, for {}",
                probing.join(" and "),
                ports(&args.probe_targets)
            ),
        },
    ])
}

fn health(args: &Args, expected: &Expectations) -> Vec<String> {
    let limit = |counter: &ErrorCounter| {
        format!("{} by {}", counter.name(), expected.errors.limits[*counter])
    };
    let mut lines = vec![
        match args.health.counter_interval(args.probing.probe) {
            Some(interval) => format!("counters: read every {}", span(interval)),
            None => "counters: not read".into(),
        },
        format!(
            "errors: may rise within {}: {}",
            span(expected.errors.window),
            joined(ErrorCounter::ALL.iter().map(limit), ", ")
        ),
    ];
    let hosts = |targets: &[Target]| match targets {
        [] => "every host".into(),
        _ => ports(targets),
    };
    for (targets, rails) in &expected.rails {
        let rails = counted(*rails, "rail");
        lines.push(format!("expected: {rails}, for {}", hosts(targets)));
    }
    for (targets, rate) in &expected.rate {
        lines.push(format!("expected: {rate}, for {}", hosts(targets)));
    }
    if let Some((path, plan)) = args.health.plan.as_ref().zip(expected.plan.as_ref()) {
        let cables = counted(plan.cables.len() as u64, "cable");
        lines.push(format!("plan: {cables}, from {}", path.display()));
    }
    lines
}

fn hook(hook: &Hook) -> [String; 2] {
    let (name, events) = (&hook.name, hook.events.join(", "));
    let verb = if hook.dry_run { "would run" } else { "runs" };
    let (program, arguments) = (hook.program.display(), &hook.arguments);
    let is_held = |kind: &String| kind == "port_up" || kind == "port_down";
    let hold = match hook.events.iter().any(is_held) {
        true => format!(", held for {}", span(hook.hold)),
        false => String::new(),
    };
    let limits = [
        (hook.breaker.ports, " ports"),
        (hook.breaker.percent.into(), "%"),
    ];
    let limits = limits.iter().filter(|(most, _)| *most > 0);
    let breaker = match joined(limits.map(|(most, unit)| format!("{most}{unit}")), " or ") {
        limits if limits.is_empty() => "no breaker".into(),
        limits => format!(
            "stopped when more than {limits} die within {}",
            span(hook.breaker.window)
        ),
    };
    [
        format!("hook {name}: {verb} {program} {arguments:?} on {events}{hold}"),
        format!(
            "  for {}; batches of {}; {} at once, for up to {}; {breaker}",
            ports(&hook.targets),
            span(hook.batch),
            hook.concurrency,
            span(hook.timeout)
        ),
    ]
}

fn retries(retry: &Retry) -> Option<String> {
    let (times, delay) = (counted(retry.count, "time"), span(retry.delay));
    (retry.count > 0).then(|| format!("  a failed run is tried again {times}, first after {delay}"))
}

fn ports(targets: &[Target]) -> String {
    match targets.len() {
        0 => "all ports".into(),
        count => counted(count as u64, "target").to_string(),
    }
}

fn span(span: Duration) -> String {
    const DAY: u64 = 24 * 3600;
    match span.as_secs() {
        seconds @ DAY.. if seconds % DAY == 0 => format!("{}d", seconds / DAY),
        _ => format!(
            "{:#}",
            jiff::SignedDuration::try_from(span).unwrap_or_default()
        ),
    }
}
