-- When each event was stored, by the journal's own clock (the note `clock`), which retention uses.
-- It is null in the events of version 1.
ALTER TABLE events ADD COLUMN stored INTEGER;

-- What lasts from one event to another: an incident, a gap, or a switch's counter that is stuck.
-- The rows are derived from the events, so that a query need not read those from before its period.
CREATE TABLE spans (
    id      INTEGER PRIMARY KEY,
    kind    TEXT NOT NULL,    -- `incident`, `gap` or `stuck_counter`
    subject TEXT NOT NULL,    -- The incident's id, the local port, or the cable
    opened  INTEGER,          -- Null if the journal lacks the opening
    closed  INTEGER,          -- Null while it is open
    seq     INTEGER NOT NULL, -- Its last event
    json    TEXT NOT NULL     -- The event that describes it
);
CREATE UNIQUE INDEX open_spans ON spans (kind, subject) WHERE closed IS NULL;
CREATE INDEX closed_spans_by_time ON spans (kind, closed) WHERE closed IS NOT NULL;
CREATE INDEX closed_spans_by_seq ON spans (seq) WHERE closed IS NOT NULL;

-- The cables of each switch, in place of the note `cables`. Each has one line:
-- `GUID PORT GUID PORT STATE RATE ENABLED_RATE BEST_RATE`, with `-` for a rate that is not known.
CREATE TABLE cables (
    switch INTEGER PRIMARY KEY,
    lines  TEXT NOT NULL
);

-- The open problems and the mutes, each as the fields of its event.
CREATE TABLE findings (
    event TEXT NOT NULL, -- `problem_state` or `muted`
    key   TEXT NOT NULL, -- The problem's key, or the mute's target
    json  TEXT NOT NULL,
    PRIMARY KEY (event, key)
);
