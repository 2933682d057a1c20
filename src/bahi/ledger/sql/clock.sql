-- name: now
SELECT now()

-- name: head
SELECT now(), created_at FROM head

-- name: confirmation
SELECT now(), confirmed_at FROM clock

-- name: confirm
UPDATE clock SET confirmed_at = $time

-- name: bring_back_retries
SELECT bring_back_retries()
