"""The schema, and the statements on fences and rows.

SQLite runs on threads that must win the GIL back from a busy event loop after every step, and for every
named parameter. So parameters are numbered, each read returns a single row, and all the commits or fetches
that are waiting go into a single statement. In every statement, ?1 is the service.

A long payload has a row of its own, so that a tick does not rewrite it. That row has the entry's id, and the
complement of its partition's number. The entry then starts with APART, and has GAP where the payload goes.
"""

from reminders.stores.backend import ID_SUFFIX, MAX_PASSED_OVER, SCAN_BYTES

# JSON and ids never hold control characters, so these can mark its parts, and join many rows into one value.
APART, GAP = b"\x1c", b"\x1d"

# `reminders` has a rowid, so that new rows are appended and only their short keys land on pages at random. In
# a file that was made without one, the same statements work.
SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS settings (
    service TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (service, name)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS fences (
    service TEXT, part INTEGER, fence TEXT NOT NULL, PRIMARY KEY (service, part)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS reminders (
    service TEXT, part INTEGER, id TEXT, lane TEXT NOT NULL, due INTEGER, entry TEXT NOT NULL,
    PRIMARY KEY (service, part, id)
);
CREATE INDEX IF NOT EXISTS reminders_due ON reminders (service, part, lane, due, id) WHERE due IS NOT NULL;
"""

# Inserting into this view is one commit. It is private to the connection, and no part of the stored format.
# `saved` has each row's lane, due time, and place in `entries`. As strings in JSON they would be escaped once
# and parsed three times.
COMMIT_VIEW = """
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -16384;
CREATE TEMP VIEW commits (service, part, unwritten, before, after, removed, saved, payloads, entries)
AS VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0);
CREATE TEMP TRIGGER apply INSTEAD OF INSERT ON commits
WHEN NEW.after IS NOT (SELECT fence FROM fences WHERE service = NEW.service AND part = NEW.part)
BEGIN
    SELECT RAISE(ABORT, 'fenced') WHERE NEW.before !=
        coalesce((SELECT fence FROM fences WHERE service = NEW.service AND part = NEW.part), NEW.unwritten);
    REPLACE INTO fences VALUES (NEW.service, NEW.part, NEW.after);
    DELETE FROM reminders
        WHERE service = NEW.service AND part = NEW.part AND id IN (SELECT value FROM json_each(NEW.removed));
    -- Not REPLACE, which moves a row to the end of the table. The gaps would let ticks alone fill a volume.
    INSERT INTO reminders
        SELECT NEW.service, NEW.part, key, value ->> 0, value ->> 1,
            CAST(substr(NEW.entries, value ->> 2, value ->> 3) AS TEXT)
        FROM json_each(NEW.saved) WHERE true
        ON CONFLICT DO UPDATE SET lane = excluded.lane, due = excluded.due, entry = excluded.entry;
    DELETE FROM reminders WHERE NEW.payloads != '{}' AND service = NEW.service AND part = ~NEW.part
        AND id IN (SELECT key FROM json_each(NEW.payloads) WHERE type = 'null');
    INSERT INTO reminders
        SELECT NEW.service, ~NEW.part, key, '', NULL, CAST(value AS BLOB) FROM json_each(NEW.payloads)
        WHERE NEW.payloads != '{}' AND type = 'text'
        ON CONFLICT DO UPDATE SET entry = excluded.entry WHERE entry != excluded.entry;
END;
"""
COMMIT = """
INSERT INTO commits
SELECT ?1, value ->> 0, value ->> 1, value ->> 2, value ->> 3, value -> 4, value -> 5, value -> 6,
    substr(?3, value ->> 7, value ->> 8)
FROM json_each(?2)
"""

_IS_APART = f"unicode(reminders.entry) = {ord(APART)}"
_PAYLOAD = """
FROM reminders payload
WHERE payload.service = ?1 AND payload.part = ~reminders.part AND payload.id = reminders.id
"""
# A row's whole JSON. One that has lost its payload comes out damaged, and is reported as such.
_WHOLE = f"""
iif({_IS_APART}, replace(substr(reminders.entry, 2), char({ord(GAP)}),
    coalesce((SELECT CAST(payload.entry AS TEXT) {_PAYLOAD}), '')), reminders.entry)
"""
_SIZE = f"""
(length(CAST(reminders.entry AS BLOB))
 + iif({_IS_APART}, coalesce((SELECT length(payload.entry) - 2 {_PAYLOAD}), 0), 0))
"""
_ROWS = "CAST(group_concat(id || char(31) || entry, char(30)) AS BLOB)"
_PARTITION = "FROM reminders WHERE service = ?1 AND part = ?2"

# In hex, so that a damaged fence cannot spoil those beside it.
FENCES = """
SELECT json_group_object(CAST(part AS TEXT), hex(fence)) FROM fences
WHERE service = ?1 AND part IN (SELECT value FROM json_each(?2))
"""
# ?2 has a list of ids for each partition.
FETCH = f"""
SELECT CAST(group_concat(part || ' ' || reminders.id || char(31) || {_WHOLE}, char(30)) AS BLOB)
FROM json_each(?2) parts CROSS JOIN json_each(parts.value) ids CROSS JOIN reminders
ON service = ?1 AND part = CAST(parts.key AS INTEGER) AND reminders.id = ids.value
"""

# The page has as many rows as would fit if all were as large as the largest.
_RANGE = f"{_PARTITION} AND id >= ?3 AND id < ?4 ORDER BY id"
SCAN = f"""
WITH fitting (number) AS MATERIALIZED (
    SELECT min(?5, max(1, {SCAN_BYTES} / (1 + coalesce(max(size), 0))))
    FROM (SELECT {_SIZE} AS size {_RANGE} LIMIT ?5)
)
SELECT {_ROWS}, iif(count(*) = (SELECT number FROM fitting), max(id), NULL)
FROM (SELECT id, {_WHOLE} AS entry {_RANGE} LIMIT (SELECT number FROM fitting))
"""

_BACKWARDS = f"{_RANGE} DESC"
LAST_ROWS = f"""
SELECT {_ROWS} FROM (SELECT id, {_WHOLE} AS entry {_BACKWARDS} LIMIT (
    SELECT min(?5, max(1, {SCAN_BYTES} / (1 + coalesce(max(size), 0))))
    FROM (SELECT {_SIZE} AS size {_BACKWARDS} LIMIT ?5)
))
"""

# Hops from lane to lane in the index, and so reads one entry of each.
LANES = f"""
WITH RECURSIVE lanes (name, number) AS (
    VALUES (?3, 0)
    UNION ALL
    SELECT (SELECT min(lane) {_PARTITION} AND due IS NOT NULL AND lane > name), number + 1 FROM lanes
    WHERE name IS NOT NULL AND number IS NOT ?4
)
SELECT json_group_object(name, (SELECT min(due) {_PARTITION} AND due IS NOT NULL AND lane = name))
FROM lanes WHERE name != ?3
"""

# ?3 is the lane, ?4 and ?5 are the start, ?6 is `until` and ?7 is the limit.
_LANE = """
FROM reminders INDEXED BY reminders_due WHERE service = ?1 AND part = ?2 AND lane = ?3 AND due IS NOT NULL
"""
_FROM_START = f"{_LANE} AND (due, id) >= (?4, ?5)"
READ_LANE = f"""
WITH page AS MATERIALIZED (SELECT id, {_WHOLE} AS entry {_FROM_START} AND due <= ?6 ORDER BY due, id LIMIT ?7)
SELECT (SELECT {_ROWS} FROM page),
       (SELECT json_array(due, id) {_FROM_START} ORDER BY due, id LIMIT 1 OFFSET (SELECT count(*) FROM page))
"""

# ?8 is `max_bytes`, ?9 is `only` and ?10 is `skip`.
_WANTED = f"""
(?9 IN ('', substr(id, 1, length(?9)))
 AND (?10 = '[]' OR substr(id, 1, length(id) - {ID_SUFFIX}) NOT IN (SELECT value FROM json_each(?10))))
"""
_EDGE = f"SELECT due, id {_FROM_START} ORDER BY due, id LIMIT 1 OFFSET {MAX_PASSED_OVER}"
# The next row that is wanted, or else the one at which this call has passed over enough.
_NEXT = f"""
{_LANE} AND (due, id) >= (last_due, next_id) AND ({_WANTED} OR (due, id) >= ({_EDGE}))
ORDER BY due, id LIMIT 1
"""
# Takes one row at a time, which is the only way to stop at a running total without loading the rest.
WALK_LANE = f"""
WITH RECURSIVE page (last_due, next_id, row, number, bytes) AS MATERIALIZED (
    VALUES (?4, ?5, NULL, 0, 0)
    UNION ALL
    SELECT due, id || ' ', id || char(31) || {_WHOLE}, number + 1, bytes + {_SIZE}
    FROM page CROSS JOIN reminders ON service = ?1 AND part = ?2 AND id = (SELECT id {_NEXT})
    WHERE number < ?7 AND +due <= ?6 AND {_WANTED} AND (number = 0 OR ?8 IS NULL OR bytes + {_SIZE} <= ?8)
)
SELECT (SELECT CAST(group_concat(row, char(30)) AS BLOB) FROM page),
       (SELECT json_array(due, id) {_NEXT})
FROM (SELECT last_due, next_id, max(number) FROM page)
"""
