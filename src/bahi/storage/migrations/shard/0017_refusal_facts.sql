-- A refusal's account, field and amounts, which its replay repeats. Earlier refusals have none.
ALTER TABLE refusals ADD COLUMN facts json;
