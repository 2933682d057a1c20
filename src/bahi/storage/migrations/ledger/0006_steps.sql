-- It has no rows. A table of work that is driven step by step takes these columns with LIKE.
CREATE TABLE steps (
    due_at        timestamptz DEFAULT now(),   -- Of its next step. Null: it has none.
    claimed_until timestamptz,
    turn          bigint NOT NULL DEFAULT 0,   -- Work that began under an earlier one is not stored.
    tries         integer NOT NULL DEFAULT 0,  -- Of its present step.
    waiting_since timestamptz,                 -- When that step was first due.
    stuck_at      timestamptz,                 -- When it was handed to an operator.
    history       jsonb NOT NULL DEFAULT '[]'
);

-- A note that repeats the last is left out, and only the latest hundred are kept.
CREATE FUNCTION noted(history jsonb, note text) RETURNS jsonb STABLE
RETURN CASE WHEN history -> -1 ->> 'note' = note THEN history ELSE jsonb_path_query_array(
    history || jsonb_build_object('at', now(), 'note', note), '$[last - 99 to last]'
) END;

-- Such work moves on after its request is answered, so a replay cannot be rendered from its row.
CREATE TABLE first_answers (
    request_id text COLLATE "C" PRIMARY KEY,
    answer     bytea NOT NULL
);
