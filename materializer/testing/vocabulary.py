"""Words that YQL is known to have, whether or not the local server implements them."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


VERBS = _words(
    "ALTER ANALYZE BACKUP BATCH COMMIT CREATE DECLARE DEFINE DELETE DISCARD DO DROP EVALUATE EXPLAIN EXPORT FOR FROM "
    "GRANT IF IMPORT INSERT PARALLEL PRAGMA PROCESS REDUCE REPLACE RESTORE REVOKE ROLLBACK SELECT SHOW TRUNCATE UPDATE "
    "UPSERT USE VALUES"
)
"""What a statement may start with."""

OBJECTS = _words(
    "ASYNC BACKUP DATABASE EXTERNAL GROUP OBJECT OR RESOURCE SECRET SEQUENCE STREAMING TABLE TABLESTORE TEMP TEMPORARY "
    "TOPIC TRANSFER USER VIEW"
)
"""What may follow CREATE, ALTER or DROP."""

KEYWORDS = _words(
    "ADD ALTER AND ASYNC BETWEEN CASE CAST CHANGEFEED COLUMN CONSUMER COVER DEFAULT DISTINCT DROP ELSE END EXISTS "
    "FAMILY FROM GLOBAL INDEX KEY LIKE NOT NULL PRIMARY RENAME RESET SELECT SET SYNC THEN UNIQUE WHEN WHERE WITH"
)

_TYPES = _words(
    "Bool Int8 Int16 Int32 Int64 Uint8 Uint16 Uint32 Uint64 Float Double Decimal DyNumber String Bytes Utf8 Text Json "
    "JsonDocument Yson Uuid Date Date32 Datetime Datetime64 Timestamp Timestamp64 Interval Interval64 "
    "Serial SmallSerial BigSerial"
)
_SETTINGS = _words(
    "AUTO_PARTITIONING_BY_SIZE AUTO_PARTITIONING_BY_LOAD AUTO_PARTITIONING_PARTITION_SIZE_MB "
    "AUTO_PARTITIONING_MIN_PARTITIONS_COUNT AUTO_PARTITIONING_MAX_PARTITIONS_COUNT KEY_BLOOM_FILTER PARTITION_AT_KEYS "
    "READ_REPLICAS_SETTINGS STORE TTL UNIFORM_PARTITIONS COMPRESSION MODE FORMAT VIRTUAL_TIMESTAMPS INITIAL_SCAN "
    "RESOLVED_TIMESTAMPS BARRIERS_INTERVAL RETENTION_PERIOD TOPIC_AUTO_PARTITIONING TOPIC_MIN_ACTIVE_PARTITIONS "
    "TOPIC_MAX_ACTIVE_PARTITIONS IMPORTANT READ_FROM SUPPORTED_CODECS"
)
_MODULES = _words("String Unicode Math DateTime DateTime2 Digest Hyperscan Yson Yson2 Json Json2")
NAMES = _TYPES | _SETTINGS | _MODULES

# How the names begin of the built-in functions, other than aggregates, that the local server has never heard of.
_RARE_FUNCTIONS = (
    *("atomcode", "block", "byteat", "cumedist", "datatype", "dynamic", "folderpath", "funccode", "ifstrict"),
    *("indexof", "jointablerow", "lambda", "likely", "linear", "mutdict", "nanvl", "nulltype", "opaque", "percentrank"),
    *("positionof", "quotecode", "replacemember", "reprcode", "resourcetype", "static", "streamtype", "subquery"),
    *("tagged", "with", "worldcode"),
)


def is_type(word: str) -> bool:
    return word.lower() in map(str.lower, _TYPES)


def is_rare_function(name: str) -> bool:
    """Whether YQL has a built-in function of this name that the local server has never heard of."""
    return name.lower().replace("_", "").startswith(_RARE_FUNCTIONS)
