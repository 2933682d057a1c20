-- name: payment
SELECT * FROM payments WHERE id = $id

-- name: refund
SELECT refunds.*, payee FROM refunds JOIN payments ON payments.id = payment_id WHERE refunds.id = $id

-- name: refunds_of
SELECT * FROM refunds WHERE payment_id = $id ORDER BY created_at, id

-- name: disputes_of
SELECT * FROM disputes WHERE payment_id = $id ORDER BY id

-- name: created_at
SELECT created_at FROM {table} WHERE id = $id

-- name: payments
SELECT listed.* FROM payments AS listed WHERE true

-- name: refunds
SELECT listed.* FROM refunds AS listed JOIN payments ON payments.id = payment_id WHERE true

-- name: below
AND (listed.created_at, listed.id) < ($below_time, $below)

-- name: state
AND listed.state = $state

-- name: payee
AND payee = $payee

-- name: reference
AND order_reference = $reference

-- name: stuck
AND listed.stuck_at IS NOT NULL

-- name: reach
AND EXISTS (SELECT FROM unnest($reach::text[]) AS prefix WHERE starts_with(payee || ':', prefix || ':'))

-- name: newest_first
ORDER BY listed.created_at DESC, listed.id DESC LIMIT $limit
