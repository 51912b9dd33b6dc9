//! The parts of events about a cable's width and speed.

pub use sa_core::rate::{Rate, RateError, Speed, Width};
use serde::{Deserialize, Serialize};

use super::Cable;
use crate::json;
use crate::model::text::string_enum;

/// What is known of a cable's rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rates {
    /// What it runs at. `None` once it or one of its ends is down, until it has been read again.
    #[serde(
        rename = "rate",
        with = "json",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub active: Option<Rate>,
    /// The best that both of its ends enable.
    #[serde(
        rename = "enabled_rate",
        with = "json",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub enabled: Option<Rate>,
    /// The best that it has ever been seen to run at.
    #[serde(
        rename = "best_rate",
        with = "json",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub best: Option<Rate>,
}

impl Rates {
    /// One reading.
    pub fn new(active: Rate, enabled: Option<Rate>) -> Self {
        Self {
            active: Some(active),
            enabled,
            best: None,
        }
    }

    /// Takes what `newer` says, unless it has no rate at all. The best rate never falls.
    pub fn update(&mut self, newer: Self) {
        if newer.active.or(newer.best).is_some() {
            (self.active, self.enabled) = (newer.active, newer.enabled);
        }
        for rate in [newer.best, newer.active].into_iter().flatten() {
            if self.best.is_none_or(|best| best.is_below(rate)) {
                self.best = Some(rate);
            }
        }
    }
}

/// A cable's rate, beside the rate that it should have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RateChange {
    /// The cable.
    #[serde(flatten)]
    pub cable: Cable,
    /// Its width now.
    #[serde(with = "json")]
    pub width: Width,
    /// Its speed now.
    #[serde(with = "json")]
    pub speed: Speed,
    /// The width that it should have.
    #[serde(with = "json")]
    pub expected_width: Width,
    /// The speed that it should have.
    #[serde(with = "json")]
    pub expected_speed: Speed,
    /// Why it should have those.
    pub basis: Basis,
}

impl RateChange {
    /// A cable that runs at `rate`, and should run at `expected`.
    pub fn new(cable: Cable, rate: Rate, expected: Rate, basis: Basis) -> Self {
        Self {
            cable,
            width: rate.width,
            speed: rate.speed,
            expected_width: expected.width,
            expected_speed: expected.speed,
            basis,
        }
    }

    /// Its rate now.
    pub fn rate(&self) -> Rate {
        Rate::new(self.width, self.speed)
    }

    /// The rate that it should have.
    pub fn expected(&self) -> Rate {
        Rate::new(self.expected_width, self.expected_speed)
    }
}

string_enum! {
    /// Where an expectation comes from.
    Basis {
        /// Both ends of the cable enable more.
        Enabled = "enabled",
        /// The cable itself has had more.
        Past = "past",
        /// Similar cables have more: those from the same switch to the same model of peer.
        Similar = "similar",
        /// `--expect-rate` says so.
        Configured = "configured",
        /// `--plan` says so.
        Plan = "plan",
    }
}
