"""What four eyes and prefixes make of every write. A new route or field needs a place here.

docs/concepts/four-eyes.md gives users the same table, and tests/api/test_route_access.py holds the
server to it.
"""

import msgspec.inspect as shapes

from bahi.server.features import ROUTES

# What becomes of a write that an operator or an admin asks for alone:
#   waits MATTERS   it is a proposal, while the policy covers those matters
#   refused         it is 403 while the policy covers `entries`, since it cannot wait
#   approved        it goes through, but the ledger books only what needs no approval, or has had it
#   harmless        it goes through, since it moves no money and loosens no terms
#   decides         it is the second pair of eyes
_ROUTES = """
POST   /v1/keys                              waits entries
POST   /v1/keys/{id}/revoke                  harmless
POST   /v1/console-links                     harmless
POST   /v1/currencies                        harmless
POST   /v1/metadata-keys                     harmless
POST   /v1/policy                            waits entries
POST   /v1/proposals/{id}/approve            decides
POST   /v1/proposals/{id}/reject             decides

POST   /v1/accounts                          harmless
POST   /v1/accounts/batch                    harmless
PATCH  /v1/accounts/{name}                   waits limits
POST   /v1/accounts/{name}/close             waits entries rulings

POST   /v1/entries                           waits entries
POST   /v1/entries/batch                     waits entries
POST   /v1/entries/{id}/post                 waits entries
POST   /v1/entries/{id}/void                 waits entries
POST   /v1/entries/{id}/adjust               waits entries
POST   /v1/entries/{id}/refund               waits entries
POST   /v1/entries/{id}/reverse              waits reversals
POST   /v1/refusals/redrive                  waits entries

POST   /v1/chart                             waits templates
POST   /v1/templates/{template}/replay       waits entries
POST   /v1/events                            waits entries
POST   /v1/events/batch                      waits entries
POST   /v1/events/ingest                     refused
POST   /v1/events/missing                    harmless
POST   /v1/consumer-offsets                  harmless
POST   /v1/dead-letters/{id}/redrive         waits entries
POST   /v1/dead-letters/{id}/dismiss         harmless

POST   /v1/monitors                          harmless
DELETE /v1/monitors/{id}                     harmless
POST   /v1/webhooks                          harmless
PATCH  /v1/webhooks/{id}                     harmless
DELETE /v1/webhooks/{id}                     harmless
POST   /v1/webhooks/{id}/rotate              harmless
POST   /v1/webhooks/{id}/replay              harmless

POST   /v1/imports                           harmless
POST   /v1/imports/lookup                    harmless
POST   /v1/imports/check                     harmless
POST   /v1/imports/{id}/windows              refused

POST   /v1/providers                         waits settings
POST   /v1/providers/{id}/webhook            approved
POST   /v1/payments                          refused
POST   /v1/payments/{id}/capture             refused
POST   /v1/payments/{id}/cancel              refused
POST   /v1/payments/{id}/refunds             refused
POST   /v1/payments/{id}/settle              waits rulings
POST   /v1/refunds/{id}/settle               waits rulings
POST   /v1/unrecorded-payments/{id}/adopt    waits rulings
POST   /v1/unrecorded-payments/{id}/dismiss  waits rulings
POST   /v1/payout-runs                       refused
POST   /v1/payout-files                      harmless
POST   /v1/payout-runs/{id}/confirm          refused
POST   /v1/payouts/{id}/return               refused

POST   /v1/sandbox/incidents                 refused
POST   /v1/sandbox/settlements               refused
POST   /v1/sandbox/cycles                    refused
POST   /v1/sandbox/inward                    refused

POST   /v1/bank                              waits settings
POST   /v1/end-of-day                        approved
POST   /v1/transfers                         refused
POST   /v1/transfers/{id}/cancel             refused
POST   /v1/schedules                         refused
POST   /v1/schedules/{id}/cancel             refused
POST   /v1/rails/{id}/collect                refused
POST   /v1/rails/{id}/statuses               refused
POST   /v1/rails/{id}/settlements            refused
POST   /v1/rails/{id}/inward                 refused

POST   /v1/recon-sources                     waits settings
DELETE /v1/recon-sources/{id}                waits settings
POST   /v1/statement-files                   approved
POST   /v1/statement-files/{id}/withdraw     waits rulings
POST   /v1/reconciliation/run                approved
POST   /v1/matches                           waits rulings
POST   /v1/matches/{id}/undo                 waits rulings
PATCH  /v1/cases/{id}                        harmless
POST   /v1/cases/{id}/notes                  harmless
POST   /v1/cases/{id}/resolve                waits entries
POST   /v1/cases/{id}/dismiss                waits rulings

POST   /v1/clock                             approved
POST   /v1/seals                             harmless
POST   /v1/periods/begin-closing             harmless
POST   /v1/periods/close                     harmless
POST   /v1/periods/reopen                    waits reopenings
POST   /v1/gl-exports                        harmless
"""

# The fields of each shape that a write takes, without those that it inherits. A field with no mark
# goes as its route does. The marks are:
#   :reach   a key with prefixes may send it, and must reach the account or entry that it names
#   :force   it waives an account's rules, so `forced` covers it
#   :terms   it sets an account's terms, so `limits` covers it
#   :free    it never waits, though its route does
_FIELDS = """
NewKey             principal role prefixes may_force templates
NewCurrency        code scale
NewMetadataKey     name
NewPolicy          covers
Approval           hash
Rejection          reason

NewAccount         name:reach type currency owner shard metadata shared:terms clearing:terms
                   fx:terms no_overdraft:terms overdraft_limit:terms ceiling:terms limits:terms
                   clears_within:terms
AccountChange      metadata:free status:terms shared:terms clearing:terms fx:terms ceiling:terms
                   no_overdraft:terms overdraft_limit:terms limits:terms clears_within:terms
NewLimit           direction per kind max_amount max_count
AccountBatch       atomic accounts
AccountItem        idempotency_key
NewClosure         to:reach

Trial              dry_run
NewEntry           postings effective_at kind reference source metadata mode expires_at conditions
                   expected_versions:reach draw split fx corrects:reach reason reason_code
                   force:force
NewPosting         account:reach amount currency
NewCondition       account:reach balance min max
NewDraw            from:reach amount up_to to:reach
NewShare           account:reach share
NewConversion      base_account:reach quote_account:reach rounding_account:reach rate quote_id
NewCapture         amount postings reason metadata effective_at final force:force
NewVoid            reason metadata
NewAmendment       amount postings reason metadata expires_at
NewReversal        reason reason_code effective_at metadata force:force
NewRefund          amount postings reason metadata effective_at force:force
NewRedrive         refused_key reason force:force
EntryBatch         atomic entries
EntryItem          idempotency_key operation
CaptureItem        idempotency_key operation entry_id:reach
VoidItem           idempotency_key operation entry_id:reach
AmendmentItem      idempotency_key operation entry_id:reach
ReversalItem       idempotency_key operation entry_id:reach
RefundItem         idempotency_key operation entry_id:reach

ChartFile          accounts templates
NewChart           expected_version
ChartAccount       name type currency owner gl_code shared clearing fx no_overdraft overdraft_limit
                   ceiling limits clears_within opens_on_first_use
ChartTemplate      name version does parameters defaults other_data reference postings hold final
                   expires_in_seconds
ChartPosting       debit credit amount share round currency
NewReplay          limit after from to chart post
NewCorrections     reason back_date force:force
SingleEvent        type data effective_at metadata id
EventItem          type data effective_at metadata id
EventQuery         if_closed
EventBatch         atomic events
BatchQuery         if_closed
NewMessages        source messages
NewMessage         position text problem event_id
EventIds           ids
NewOffsets         group offsets
NewOffset          topic partition offset
Dismissal          reason
LetterRedrive      event if_closed force:force

NewMonitor         account:reach balance direction threshold
NewWebhook         url types prefix paused from
WebhookChanges     url types prefix paused
Rotation           overlap_hours
Redelivery         event_id from

AccountNames       names
ItemsToCheck       kind items force
OpeningBalance     account amount currency as_of
HistoricEntry      id effective_at postings kind reference metadata
NewImport          kind name windows
NewControls        checksum items totals
NewTotal           currency debits credits
WindowItems        number items force:force

Provider           name kind accounts available_after retired
ProviderAccounts   receivable fees suspense
NewPayment         amount currency to:reach fee payment_method capture provider customer reference
PaymentPart        amount fee
Settling           moved reason
Adopting           to fee original_key
DismissingPayment  reason
RunOptions         prefix:reach clearing:reach bank:reach suspense:reach currency minimum
NewPayoutRun       sent:force sent_file:force
SentPart           run_key file after last sent
SentPayout         id account amount
RunConfirmation    total
PayoutReturn       reason

NewIncident        payment_id incident amount webhooks
NewSettlement      currency
NewSandboxCycle    rail
NewSandboxPayment  rail to amount

NewBank            since automatic fraud_check products rails
NewProduct         prefix currency interest fee statement_every
NewInterest        rates day_count paid_every expense payable withholding tax
NewRate            since rate
NewFee             charges every if_short:force
NewRail            currency suspense settlement unapplied batch_every gross enquire_after minimum
                   maximum charges
DaysToEnd          through
NewTransfer        from:reach to:reach amount currency rail bank name reference
NewSchedule        start every until month_end if_short:force retry_days transfer postings kind
                   reference
Collecting         limit
NewStatuses        statuses
NewStatus          id status reason
NewCycle           cycle lines
NewSettledLine     id amount returned reason
InwardPayments     payments
NewInward          id from to amount bank name reference

NewSource          name kind account outside_account since schedule due_days window_days variance
                   match_on_amount owner case_hours reading bank fees template settlement_kinds
NewVariance        account up_to
NewReading         format encoding sheet decimal dates units column
FileQuery          format encoding sheet decimal dates units name source columns
Withdrawal         reason
NewMatch           items reason
Unmatching         reason
Assignment         owner due_at
CaseNote           text
CaseDismissal      reason_code reason
Resolution         account postings effective_at force:force

ClockConfirmation  time reason
Closing            through
Reopening          from reason
ExportDay          through
WaitQuery          wait run
"""


def _rows(table):
    return [line.split() for line in table.replace("\n ", " ").splitlines() if line]


TREATMENTS = {(method, path): (how, matters) for method, path, how, *matters in _rows(_ROUTES)}
MARKS = {
    (shape, field.partition(":")[0]): field.partition(":")[2]
    for shape, *fields in _rows(_FIELDS)
    for field in fields
}
WRITES = {(route.method, route.path): route for route in ROUTES if route.method != "GET"}


def marked(mark):
    return {field for field, its_mark in MARKS.items() if its_mark == mark}


def mark_of(shape, field):
    """Return the mark of a field that a shape has or inherits, or None if it is not listed."""
    listed = [(base.__name__, field) for base in shape.__mro__ if (base.__name__, field) in MARKS]
    return MARKS[listed[0]] if listed else None


def fields_of_writes():
    """Return each shape and field that can be in a write's body or query, however deep."""
    taken = [shape for route in WRITES.values() for shape in (route.body, route.query) if shape]
    unread, found = list(shapes.multi_type_info(taken)), set()
    while unread:
        match unread.pop():
            case shapes.StructType(cls=shape, fields=fields):
                found |= {(shape, field.encode_name) for field in fields}
                unread += [field.type for field in fields]
            case shapes.Metadata(type=inner, extra=extra):  # A batch names its items' shapes so.
                unread += [inner, *shapes.multi_type_info((extra or {}).get("one_of", []))]
            case shapes.UnionType(types=inner) | shapes.TupleType(item_types=inner):
                unread += inner
            case shapes.CollectionType(item_type=inner) | shapes.DictType(value_type=inner):
                unread.append(inner)
    return found
