//! The socket's `history` request, which reads one page of one part of the journal.

use ibwatch_client::event::{Cable, Incident};
use ibwatch_client::{Guid, Node, State};
use serde::{Deserialize, Serialize};

use super::cables::RateRow;
use crate::journal::{Alias, Span, SpanFilter};

/// The value of `request` and of `reply`.
pub(crate) const NAME: &str = "history";

/// Each `after` is taken from the last item of the previous page. An empty page is the last.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "part", rename_all = "snake_case")]
pub(crate) enum Request {
    Summary,
    Events(Filter),
    Aliases { after: Option<Alias> },
    Ports { after: Option<GuidText> },
    Cables { after: Option<Cable> },
    Rates { after: Option<Cable> },
    Incidents { after: Option<u64> },
    Spans(SpanFilter),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "part", rename_all = "snake_case")]
pub(crate) enum Answer {
    Summary(Summary),
    /// Follows the events, each on its own line. They are all that match up to `through`.
    Events {
        through: u64,
    },
    Aliases {
        aliases: Vec<Alias>,
    },
    /// Each with its last state that was not unknown.
    Ports {
        ports: Vec<Node>,
    },
    Cables {
        cables: Vec<(Cable, State)>,
    },
    Rates {
        rates: Vec<RateRow>,
    },
    /// Those that are open.
    Incidents {
        incidents: Vec<Incident>,
    },
    Spans {
        spans: Vec<Span>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) last_seq: u64,
    pub(crate) simulated: bool,
    /// The time of the oldest event, if older ones have been deleted.
    pub(crate) trimmed_before_us: Option<i64>,
    /// Whether [`Request::Spans`] is served. It needs version 2 of the schema.
    #[serde(default)]
    pub(crate) has_spans: bool,
    /// Whether [`Request::Rates`] is served.
    #[serde(default)]
    pub(crate) has_rates: bool,
    pub(crate) not_stored: Option<NotStored>,
}

/// The events that have been served since the journal was last written.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct NotStored {
    pub(crate) count: u64,
    pub(crate) since_us: i64,
}

/// Which events to read. Times are microseconds since 1970, and both ends are included.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub(crate) after: u64,
    pub(crate) through: u64,
    pub(crate) since_us: Option<i64>,
    pub(crate) until_us: Option<i64>,
    /// If either list has items, only the events that are about a listed port or of a listed kind.
    #[serde(default)]
    pub(crate) guids: Vec<GuidText>,
    #[serde(default)]
    pub(crate) kinds: Vec<String>,
}

impl Filter {
    /// Every event of these kinds, up to the number `through`.
    pub(crate) fn of_kinds(kinds: Vec<String>, through: u64) -> Self {
        Self {
            after: 0,
            through,
            since_us: None,
            until_us: None,
            guids: Vec::new(),
            kinds,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct GuidText(#[serde(with = "crate::guid_text")] pub(crate) Guid);
