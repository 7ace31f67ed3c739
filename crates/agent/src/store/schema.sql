-- Times are microseconds since 1970. Columns named as JSON hold the API's types.

CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- One row for each submission. Its number is never used again.
CREATE TABLE batches (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    uid INTEGER NOT NULL,
    name TEXT,
    token TEXT,
    is_array INTEGER NOT NULL,
    jobs INTEGER NOT NULL, -- those that have not been removed
    submitted INTEGER NOT NULL,
    identity_json TEXT NOT NULL,
    submission_json TEXT NOT NULL
) STRICT;
CREATE INDEX owners ON batches (uid);
CREATE UNIQUE INDEX names ON batches (uid, name) WHERE name IS NOT NULL;
CREATE UNIQUE INDEX tokens ON batches (uid, token) WHERE token IS NOT NULL;

CREATE TABLE environments (batch INTEGER PRIMARY KEY, json TEXT NOT NULL) STRICT;

-- The lines of --each, a group to a row, with NULs between them.
CREATE TABLE items (
    batch INTEGER NOT NULL,
    chunk INTEGER NOT NULL,
    lines BLOB NOT NULL,
    PRIMARY KEY (batch, chunk)
) STRICT;

-- Each job is in exactly one row, which it shares with its neighbours for as long as they are alike. So an array of any
-- size is one row until its jobs start.
CREATE TABLE jobs (
    batch INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    state TEXT NOT NULL,
    priority INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    millis INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    resize_json TEXT,
    signal INTEGER, -- the one that a stopping job was cancelled with
    started INTEGER,
    ended INTEGER,
    report_json TEXT,
    failed INTEGER NOT NULL,
    gpus INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (batch, last),
    CHECK (0 <= first AND first <= last AND last < 1000000000)
) STRICT, WITHOUT ROWID;
CREATE INDEX unfinished ON jobs (batch, last) WHERE state != 'ended';
CREATE INDEX failures ON jobs (batch, last, first, uid) WHERE failed;

-- The jobs of --after that have not ended. No job of `batch` starts while it has a row here.
CREATE TABLE waits (
    batch INTEGER NOT NULL,
    awaited INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    PRIMARY KEY (batch, awaited, first, last)
) STRICT, WITHOUT ROWID;
CREATE INDEX awaited ON waits (awaited);

-- The attempts that were retried.
CREATE TABLE attempts (
    batch INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    report_json TEXT NOT NULL,
    PRIMARY KEY (batch, attempt, last)
) STRICT, WITHOUT ROWID;

-- The newest row is never deleted, so no number is used again.
CREATE TABLE events (
    seq INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    batch INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    name TEXT,
    is_array INTEGER NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    report_json TEXT
) STRICT;

CREATE TABLE consumers (
    uid INTEGER NOT NULL,
    name TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (uid, name)
) STRICT, WITHOUT ROWID;

-- Removed jobs whose files are still to be deleted.
CREATE TABLE trash (
    batch INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    PRIMARY KEY (batch, last)
) STRICT, WITHOUT ROWID;

-- Numbers of submissions that were set aside for clusters of HTCondor jobs, and are not yet used.
CREATE TABLE condor_numbers (number INTEGER PRIMARY KEY, uid INTEGER NOT NULL) STRICT;

-- What the ads of a cluster share, and how each job's differs from that.
CREATE TABLE condor_clusters (batch INTEGER PRIMARY KEY, periodic INTEGER NOT NULL, ad_json TEXT NOT NULL) STRICT;
CREATE TABLE condor_ads (
    batch INTEGER NOT NULL,
    proc INTEGER NOT NULL,
    ad_json TEXT NOT NULL,
    PRIMARY KEY (batch, proc)
) STRICT, WITHOUT ROWID;

-- Records for event logs, stored with the change that they tell of, until they have been written.
CREATE TABLE condor_outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    uid INTEGER NOT NULL,
    identity_json TEXT NOT NULL,
    path TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
