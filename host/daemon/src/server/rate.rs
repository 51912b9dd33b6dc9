//! The limit on queries. It is kept for each user, so that connecting again gains nothing.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ibwatch_client::socket::{QUERIES_PER_SECOND, QUERY_BURST};

use crate::sync::lock;

/// The budgets are separate, so that reading a long history does not delay questions to the SA.
#[derive(Debug, Default)]
pub(super) struct Limits {
    pub(super) queries: Rates,
    pub(super) history: Rates,
}

/// For each user, the time at which all their queries so far are paid for.
#[derive(Debug, Default)]
pub(super) struct Rates(Mutex<HashMap<u32, Instant>>);

impl Rates {
    /// Charges `user` for `queries`, or returns how long until that is possible.
    pub(super) fn charge(&self, user: u32, queries: u32, now: Instant) -> Result<(), Duration> {
        let cost = |queries| Duration::from_secs(1) * queries / QUERIES_PER_SECOND;
        let mut users = lock(&self.0);
        users.retain(|_, paid_at| *paid_at > now);
        let paid_at = *users.get(&user).unwrap_or(&now) + cost(queries);
        match paid_at.saturating_duration_since(now + cost(QUERY_BURST)) {
            Duration::ZERO => users.insert(user, paid_at),
            wait => return Err(wait),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_who_has_spent_the_burst_waits_and_others_do_not() {
        let (rates, now) = (Rates::default(), Instant::now());
        assert_eq!(rates.charge(1, QUERY_BURST, now), Ok(()));
        let wait = Duration::from_secs(1);
        assert_eq!(rates.charge(1, QUERIES_PER_SECOND, now), Err(wait));
        assert_eq!(rates.charge(2, QUERIES_PER_SECOND, now), Ok(()));
        assert_eq!(rates.charge(1, QUERIES_PER_SECOND, now + wait), Ok(()));
    }
}
