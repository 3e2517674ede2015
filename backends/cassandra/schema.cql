CREATE TABLE IF NOT EXISTS {table} (
    namespace text,
    space text,
    name blob,
    member blob,
    version blob,
    deadline bigint,
    value blob,
    overflow blob,
    PRIMARY KEY ((namespace, space, name), member)
) WITH comment = 'kvbag format 1'
    AND compaction = {'class': 'LeveledCompactionStrategy'}
