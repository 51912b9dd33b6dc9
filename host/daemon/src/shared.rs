//! What the daemon's threads have in common.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use ibwatch_client::Watcher;

use crate::feed::Feed;
use crate::health::HealthCache;
use crate::hooks::{Context, HookStats};
use crate::logger::Logger;
use crate::pipeline::Pipeline;
use crate::snapshot::Published;

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) watcher: Arc<Watcher>,
    /// Held during commits, so only writers lock it: the pump, `forget` and `mute`.
    pub(crate) pipeline: Mutex<Pipeline>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) published: Arc<Published>,
    pub(crate) health: HealthCache,
    pub(crate) state_dir: PathBuf,
    pub(crate) journal_id: String,
    pub(crate) logger: Logger,
    pub(crate) hooks: Vec<HookStats>,
    pub(crate) clients: AtomicUsize,
    pub(crate) refusals: AtomicU64,
    /// Whether publishing to NATS works; `None` if it is not configured.
    pub(crate) publishing: Option<AtomicBool>,
    /// Readable once the daemon is stopping.
    pub(crate) stopped: OwnedFd,
}

impl Shared {
    /// Whether readers get every problem: from our insight, or else from our source's.
    pub(crate) fn judges_health(&self) -> bool {
        self.published.read(|now| now.has_insight)
            || self.watcher.source_judges_health() != Some(false)
    }

    pub(crate) fn hook_context(&self) -> Context<'_> {
        Context {
            state_dir: &self.state_dir,
            feed: &self.feed,
            published: &self.published,
            logger: &self.logger,
        }
    }
}
