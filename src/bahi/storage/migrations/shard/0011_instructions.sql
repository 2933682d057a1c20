-- Operators' settings and rulings, which are all on the first shard.
CREATE INDEX instructions ON changes ((subject ->> 'action'), seq) WHERE type = 'instruction.given';
