-- Times are microseconds since 1970. A GUID is its 64 bits, read as a signed number.

-- Each event, as the line of JSON that clients were given.
CREATE TABLE events (
    seq   INTEGER PRIMARY KEY,
    time  INTEGER NOT NULL,
    event TEXT NOT NULL,
    json  TEXT NOT NULL
);
CREATE INDEX events_by_time ON events (time);
CREATE INDEX events_by_kind ON events (event);

-- The ports that each event is about. A group stands here by the low half of its MGID, inverted.
CREATE TABLE subjects (
    seq  INTEGER NOT NULL,
    guid INTEGER NOT NULL,
    PRIMARY KEY (seq, guid)
) WITHOUT ROWID;
CREATE INDEX subjects_by_guid ON subjects (guid);

-- Every LID (0 for none) and name that a port has had, and on which day it was last written.
CREATE TABLE aliases (
    guid INTEGER NOT NULL,
    lid  INTEGER NOT NULL,
    name TEXT NOT NULL,
    day  INTEGER NOT NULL,
    PRIMARY KEY (guid, lid, name)
) WITHOUT ROWID;

-- The local ports that watch. `blind_since` is null while one is synced.
CREATE TABLE views (
    device      TEXT NOT NULL,
    port        INTEGER NOT NULL,
    blind_since INTEGER,
    PRIMARY KEY (device, port)
) WITHOUT ROWID;

-- The roster of each: a line of `ibwatch nodes --json`, and the last verdict that was not unknown.
CREATE TABLE ports (
    device TEXT NOT NULL,
    port   INTEGER NOT NULL,
    guid   INTEGER NOT NULL,
    json   TEXT NOT NULL,
    was_up INTEGER,
    PRIMARY KEY (device, port, guid)
) WITHOUT ROWID;

-- Whatever else outlives a restart, as named JSON documents. Unknown names are left alone.
CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    json TEXT NOT NULL
);
INSERT INTO notes VALUES ('id', '"' || lower(hex(randomblob(8))) || '"');
