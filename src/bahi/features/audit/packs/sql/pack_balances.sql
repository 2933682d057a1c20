-- For DuckDB. Debits are positive, and credits negative, but in the column `credits`.

-- name: tables
CREATE TABLE parts (
    account text, account_type text, currency text,
    opening decimal(38, 0), debits decimal(38, 0), credits decimal(38, 0)
);
CREATE VIEW summed AS
SELECT account, account_type, currency,
    sum(opening) AS opening, sum(debits) AS debits, sum(credits) AS credits,
    sum(opening) + sum(debits) - sum(credits) AS closing
FROM parts GROUP BY ALL;
CREATE TABLE stated AS FROM summed;

-- name: add_postings
INSERT INTO parts
SELECT account, account_type, currency,
    sum(if(ticks < $start, amount, 0)),
    sum(if(ticks >= $start AND amount > 0, amount, 0)),
    sum(if(ticks >= $start AND amount < 0, -amount, 0))
FROM (SELECT *, epoch_us(effective_at) AS ticks FROM piece) WHERE ticks < $end GROUP BY ALL

-- name: summed
FROM summed ORDER BY account

-- name: add_stated
INSERT INTO stated BY NAME FROM piece

-- name: faults
WITH paired AS (
    SELECT account, stated.opening, stated.debits, stated.credits, stated.closing,
        coalesce(summed.opening, 0) AS sealed_opening,
        coalesce(summed.debits, 0) AS sealed_debits,
        coalesce(summed.credits, 0) AS sealed_credits
    FROM stated FULL JOIN summed USING (account, account_type, currency)
), judged AS (
    SELECT account, CASE
        WHEN opening IS NULL THEN 'it has sealed postings, and no balance'
        WHEN debits IS DISTINCT FROM sealed_debits OR credits IS DISTINCT FROM sealed_credits THEN
            concat('its sealed debits and credits are ', sealed_debits, ' and ', sealed_credits,
                ', not ', debits, ' and ', credits)
        WHEN opening + debits - credits IS DISTINCT FROM closing THEN
            concat('opening plus movements is ', opening + debits - credits, ', not ', closing)
        WHEN $whole AND opening <> sealed_opening THEN
            concat('its sealed postings open it at ', sealed_opening, ', not ', opening)
    END AS problem
    FROM paired
    UNION ALL
    SELECT account, 'it is listed twice' FROM stated GROUP BY account HAVING count(*) > 1
    UNION ALL
    SELECT NULL, concat('the opening balances in ', currency, ' sum to ', sum(opening), ', not 0')
    FROM stated GROUP BY currency HAVING sum(opening) <> 0
)
SELECT * FROM judged WHERE problem IS NOT NULL ORDER BY account NULLS FIRST LIMIT 100

-- name: new_close
CREATE OR REPLACE TABLE closed (account text, balance decimal(38, 0))

-- name: add_closed
INSERT INTO closed SELECT account, debits::decimal(38, 0) - credits::decimal(38, 0) FROM piece

-- name: unlike_close
-- A close leaves out the accounts that clear between shards.
SELECT count(*), min(account) FROM stated FULL JOIN closed USING (account)
WHERE coalesce(if($end, closing, opening), 0) <> coalesce(balance, 0)
  AND NOT starts_with(account, 'bahi:clearing:')
