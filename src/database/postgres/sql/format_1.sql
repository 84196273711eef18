-- Makes the tables of format 1 in an empty schema. In every file here, an at sign and a dot stand
-- for the schema.

-- Every format keeps `format`, so that an older release can refuse it.
CREATE TABLE @.leasehold_meta (
    format bigint PRIMARY KEY,
    lease_logged bigint NOT NULL,
    lease_counter bigint NOT NULL
);
INSERT INTO @.leasehold_meta VALUES (1, 0, 0);

CREATE TABLE @.leasehold_leases (id bigint PRIMARY KEY, row text NOT NULL);
CREATE TABLE @.leasehold_lease_log (entry bigint PRIMARY KEY, id bigint NOT NULL);

-- Names and ids are bytes, which may hold NUL and sort without a collation.
CREATE TABLE @.leasehold_collections (
    name bytea PRIMARY KEY,
    version bigint NOT NULL,
    floor bigint NOT NULL,
    len bigint NOT NULL
);
CREATE TABLE @.leasehold_records (
    collection bytea,
    id bytea,
    version bigint NOT NULL,
    created bigint NOT NULL,
    value text,
    PRIMARY KEY (collection, id)
);
-- This is partial only so that the planner cannot choose it to find an id.
CREATE INDEX leasehold_records_by_version ON @.leasehold_records (collection, version)
    WHERE version > 0;

CREATE TABLE @.leasehold_receipts (
    key text COLLATE "C" PRIMARY KEY,
    expires_at bigint NOT NULL,
    receipt text NOT NULL
);
CREATE INDEX leasehold_receipts_by_expiry ON @.leasehold_receipts (expires_at);
