-- name: places
SELECT name, shard, shared FROM places WHERE name = ANY ($names)

-- name: owners
SELECT owner, shard FROM owners WHERE owner = ANY ($owners)

-- name: add_owners
INSERT INTO owners (owner, shard) SELECT * FROM unnest($owners::text[], $shards::smallint[])
ON CONFLICT DO NOTHING

-- name: add_places
INSERT INTO places (name, shard) SELECT * FROM unnest($names::text[], $shards::smallint[])
ON CONFLICT DO NOTHING

-- name: note_shared
UPDATE places SET shared = true WHERE name = ANY ($names) AND NOT shared
