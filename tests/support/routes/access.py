"""Who may call each route. A new route needs a row here, and a write needs one in writes.py too."""

from typing import NamedTuple

# The least role; what a key with prefixes gets; whether a key that is limited to templates may.
#   common    the same as any key, since no account's data is in it
#   own       403, unless it reaches the accounts
#   filtered  only what concerns its accounts
#   mine      only what its principal made: the rest is left out, or not found
#   no        403, whatever its prefixes are
TABLE = """
GET    /healthz                          none      common    yes
GET    /readyz                           none      common    yes
POST   /v1/providers/{id}/webhook        none      common    yes
GET    /metrics                          reader    no        yes
GET    /v1/ledger                        reader    common    yes
GET    /v1/shards                        reader    common    yes
POST   /v1/console-links                 reader    common    yes

GET    /v1/keys                          admin     no        no
POST   /v1/keys                          admin     no        no
POST   /v1/keys/{id}/revoke              admin     no        no
GET    /v1/currencies                    reader    common    yes
GET    /v1/currencies/{code}             reader    common    yes
POST   /v1/currencies                    admin     no        no
GET    /v1/metadata-keys                 reader    common    yes
POST   /v1/metadata-keys                 admin     no        no

GET    /v1/accounts                      reader    filtered  yes
POST   /v1/accounts                      service   own       no
POST   /v1/accounts/batch                service   own       no
GET    /v1/accounts/{name}               reader    own       yes
PATCH  /v1/accounts/{name}               service   own       no
GET    /v1/accounts/{name}/changes       reader    own       yes
GET    /v1/accounts/{name}/balance       reader    own       yes
GET    /v1/accounts/{name}/postings      reader    own       yes
GET    /v1/accounts/{name}/restatement   reader    own       yes
GET    /v1/accounts/{name}/holds         reader    own       yes
GET    /v1/accounts/{name}/open-items    reader    own       yes
GET    /v1/accounts/{name}/interest      reader    own       yes
POST   /v1/accounts/{name}/close         operator  own       no
GET    /v1/accounts/{name}/closure       reader    own       yes
GET    /v1/accounts/{name}/statements    reader    own       yes
GET    /v1/accounts/{name}/statement     reader    own       yes
GET    /v1/balances                      reader    own       yes

GET    /v1/entries                       reader    filtered  yes
GET    /v1/entries/{id}                  reader    own       yes
POST   /v1/entries                       service   own       no
POST   /v1/entries/batch                 service   own       no
POST   /v1/entries/{id}/post             service   own       no
POST   /v1/entries/{id}/void             service   own       no
POST   /v1/entries/{id}/adjust           service   own       no
POST   /v1/entries/{id}/refund           service   own       no
POST   /v1/entries/{id}/reverse          operator  own       no
GET    /v1/refusals                      reader    mine      yes
POST   /v1/refusals/redrive              operator  mine      no

GET    /v1/reports/trial-balance         reader    filtered  yes
GET    /v1/reports/totals                reader    filtered  yes
GET    /v1/reports/tree                  reader    filtered  yes
GET    /v1/reports/fx-positions          reader    filtered  yes
GET    /v1/reports/shortfalls            reader    filtered  yes
GET    /v1/reports/safeguarding          reader    own       yes
GET    /v1/reports/activity              reader    no        yes
GET    /v1/reports/in-transit            reader    no        yes

GET    /v1/chart                         reader    common    yes
POST   /v1/chart                         operator  no        no
POST   /v1/templates/{template}/replay   operator  no        no
GET    /v1/events                        reader    filtered  yes
POST   /v1/events                        service   own       its-own
POST   /v1/events/batch                  service   own       its-own
POST   /v1/events/ingest                 service   own       its-own
POST   /v1/events/missing                reader    mine      yes
POST   /v1/consumer-offsets              service   common    yes
GET    /v1/consumer-offsets              reader    mine      yes
GET    /v1/dead-letters                  reader    mine      mine
GET    /v1/dead-letters/{id}             reader    mine      mine
POST   /v1/dead-letters/{id}/redrive     operator  no        no
POST   /v1/dead-letters/{id}/dismiss     operator  no        no

GET    /v1/monitors                      reader    filtered  yes
POST   /v1/monitors                      operator  own       no
DELETE /v1/monitors/{id}                 operator  own       no
GET    /v1/webhooks                      admin     no        no
POST   /v1/webhooks                      admin     no        no
GET    /v1/webhooks/{id}                 admin     no        no
PATCH  /v1/webhooks/{id}                 admin     no        no
DELETE /v1/webhooks/{id}                 admin     no        no
POST   /v1/webhooks/{id}/rotate          admin     no        no
POST   /v1/webhooks/{id}/replay          admin     no        no
GET    /v1/webhooks/{id}/deliveries      admin     no        no

GET    /v1/imports                       operator  no        no
POST   /v1/imports                       operator  no        no
POST   /v1/imports/lookup                operator  no        no
POST   /v1/imports/check                 operator  no        no
GET    /v1/imports/{id}                  operator  no        no
GET    /v1/imports/{id}/windows          operator  no        no
POST   /v1/imports/{id}/windows          operator  no        no

GET    /v1/providers                     reader    no        yes
POST   /v1/providers                     operator  no        no
GET    /v1/payments                      reader    filtered  yes
POST   /v1/payments                      service   own       no
GET    /v1/payments/{id}                 reader    own       yes
POST   /v1/payments/{id}/capture         service   own       no
POST   /v1/payments/{id}/cancel          service   own       no
POST   /v1/payments/{id}/refunds         service   own       no
POST   /v1/payments/{id}/settle          operator  no        no
GET    /v1/unrecorded-payments           reader    no        yes
POST   /v1/unrecorded-payments/{id}/adopt   operator  no     no
POST   /v1/unrecorded-payments/{id}/dismiss operator  no     no
GET    /v1/payout-preview                reader    own       yes
GET    /v1/refunds                       reader    filtered  yes
GET    /v1/refunds/{id}                  reader    own       yes
POST   /v1/refunds/{id}/settle           operator  no        no
POST   /v1/payout-files                  service   own       no
GET    /v1/payout-runs                   reader    filtered  yes
POST   /v1/payout-runs                   service   own       no
GET    /v1/payout-runs/{id}              reader    own       yes
GET    /v1/payout-runs/{id}/payouts      reader    own       yes
POST   /v1/payout-runs/{id}/confirm      service   own       no
GET    /v1/payouts/{id}                  reader    own       yes
GET    /v1/payouts/{id}/entries          reader    own       yes
POST   /v1/payouts/{id}/return           service   own       no

POST   /v1/sandbox/incidents             service   no        no
GET    /v1/sandbox/settlements           reader    no        yes
POST   /v1/sandbox/settlements           service   no        no
GET    /v1/sandbox/report                reader    no        yes
GET    /v1/sandbox/bank-statement        reader    no        yes
POST   /v1/sandbox/cycles                service   no        no
POST   /v1/sandbox/inward                service   no        no
GET    /v1/sandbox/rail-statement        reader    no        yes

GET    /v1/bank                          reader    no        yes
POST   /v1/bank                          operator  no        no
GET    /v1/end-of-day                    reader    no        yes
POST   /v1/end-of-day                    operator  no        no
GET    /v1/end-of-day/{id}               reader    no        yes
GET    /v1/transfers                     reader    filtered  yes
POST   /v1/transfers                     service   own       no
GET    /v1/transfers/{id}                reader    own       yes
POST   /v1/transfers/{id}/cancel         service   own       no
GET    /v1/schedules                     reader    filtered  yes
POST   /v1/schedules                     service   own       no
GET    /v1/schedules/{id}                reader    own       yes
GET    /v1/schedules/{id}/attempts       reader    own       yes
POST   /v1/schedules/{id}/cancel         service   own       no
GET    /v1/rails                         reader    no        yes
POST   /v1/rails/{id}/collect            service   no        no
POST   /v1/rails/{id}/statuses           service   no        no
POST   /v1/rails/{id}/settlements        service   no        no
POST   /v1/rails/{id}/inward             service   no        no

GET    /v1/recon-sources                 reader    no        yes
POST   /v1/recon-sources                 operator  no        no
GET    /v1/recon-sources/{id}            reader    no        yes
DELETE /v1/recon-sources/{id}            operator  no        no
GET    /v1/recon-sources/{id}/clearing   reader    no        yes
GET    /v1/statement-files               reader    no        yes
POST   /v1/statement-files               service   no        no
GET    /v1/statement-files/{id}          reader    no        yes
POST   /v1/statement-files/{id}/withdraw operator  no        no
GET    /v1/reconciliation                reader    no        yes
POST   /v1/reconciliation/run            service   no        no
GET    /v1/recon-items                   reader    no        yes
GET    /v1/traces                        reader    no        yes
POST   /v1/matches                       operator  no        no
POST   /v1/matches/{id}/undo             operator  no        no
GET    /v1/cases                         reader    no        yes
GET    /v1/cases/{id}                    reader    no        yes
PATCH  /v1/cases/{id}                    operator  no        no
POST   /v1/cases/{id}/notes              operator  no        no
POST   /v1/cases/{id}/resolve            operator  no        no
POST   /v1/cases/{id}/dismiss            operator  no        no

GET    /v1/checks                        reader    no        yes
GET    /v1/clock                         reader    no        yes
POST   /v1/clock                         operator  no        no
GET    /v1/seals                         reader    no        yes
POST   /v1/seals                         operator  no        no
GET    /v1/entries/{id}/seal             reader    no        yes
GET    /v1/entries/{id}/proof            reader    no        yes
GET    /v1/periods                       reader    common    yes
GET    /v1/periods/checklist             operator  no        no
POST   /v1/periods/begin-closing         operator  no        no
POST   /v1/periods/close                 operator  no        no
POST   /v1/periods/reopen                operator  no        no
GET    /v1/closes                        reader    no        yes
GET    /v1/closes/{id}                   reader    no        yes
GET    /v1/closes/{id}/balances          reader    no        yes
GET    /v1/gl-exports                    reader    no        yes
POST   /v1/gl-exports                    service   no        no
GET    /v1/gl-exports/{number}           reader    no        yes

GET    /v1/policy                        reader    common    yes
POST   /v1/policy                        admin     no        no
GET    /v1/proposals                     reader    mine      yes
GET    /v1/proposals/{id}                reader    mine      yes
POST   /v1/proposals/{id}/approve        operator  no        no
POST   /v1/proposals/{id}/reject         operator  mine      no
GET    /v1/actions                       reader    no        yes
"""


class Row(NamedTuple):
    role: str
    prefixes: str
    templates: str


ROWS = {
    (method, path): Row(*rest)
    for method, path, *rest in map(str.split, filter(None, TABLE.splitlines()))
}
