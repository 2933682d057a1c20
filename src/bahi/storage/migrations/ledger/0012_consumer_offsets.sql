-- How far each consumer group has read. Kafka forgets the offsets of a group that has been idle,
-- and without this copy such a group would pass for a new one, which has missed nothing.
CREATE TABLE consumer_offsets (
    principal      text NOT NULL,
    consumer_group text NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    partition      integer NOT NULL,
    next_offset    bigint NOT NULL,
    PRIMARY KEY (principal, consumer_group, topic, partition)
);
