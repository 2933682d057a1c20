-- name: save
-- In order, so that two workers which save the same partitions cannot deadlock.
INSERT INTO consumer_offsets (principal, consumer_group, topic, partition, next_offset)
SELECT $principal, $group, topic, partition, next_offset
FROM unnest($topics::text[], $partitions::integer[], $offsets::bigint[])
    AS new (topic, partition, next_offset)
ORDER BY topic, partition
ON CONFLICT (principal, consumer_group, topic, partition)
DO UPDATE SET next_offset = excluded.next_offset

-- name: list
SELECT topic, partition, next_offset AS offset FROM consumer_offsets
WHERE principal = $principal AND consumer_group = $group
  AND (topic, partition) > ($after_topic, $after_partition)
ORDER BY topic, partition
LIMIT $limit
