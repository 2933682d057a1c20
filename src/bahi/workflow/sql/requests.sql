-- name: first_answer
SELECT answer FROM first_answers WHERE request_id = $id

-- name: keep_answer
INSERT INTO first_answers VALUES ($id, $answer) ON CONFLICT DO NOTHING RETURNING answer

-- name: is_claimed
SELECT FROM {table} WHERE id = $id AND claimed_until BETWEEN now() AND now() + interval '1 hour'
