-- Under four eyes, what rests on an operator's file is booked only once it is approved.

ALTER TABLE recon_files ADD by_operator boolean NOT NULL DEFAULT false;

-- An earlier file names only its principal, and not the role of its key.
UPDATE recon_files SET by_operator = true
WHERE created_by IN (SELECT principal FROM api_keys WHERE role IN ('operator', 'admin'));

-- The files that changed a payout's day or reference. They need have added no line to it.
ALTER TABLE recon_payouts ADD amended_by bigint[] NOT NULL DEFAULT '{}';
