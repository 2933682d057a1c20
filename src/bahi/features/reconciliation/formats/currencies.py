"""Lists the currencies that a file may name, for when there is no ledger to ask."""

import iso4217

from bahi.domain.money import Currency

# The ISO list has only those in use, and old statements name the others. By decimal places.
_WITHDRAWN = {
    0: "ADP BEF BYB BYR ESP GRD ITL LUF MGF PTE ROL TPE TRL",
    2: "AFA ANG ATS AZM BGL BGN CSD CUC CYP DEM EEK FIM FRF GHC GWP HRK IEP LTL LVL MRO MTL MZM "
    "NLG RUR SDD SIT SKK SLL SRG STD TMM VEB VEF YUM ZMK ZWD ZWL ZWN ZWR",
}
_SCALES = {code: scale for scale, codes in _WITHDRAWN.items() for code in codes.split()}
_SCALES["CNH"] = 2  # Banks' code for the offshore yuan.
_SCALES |= {
    currency.code: currency.exponent
    for currency in iso4217.Currency
    if currency.exponent is not None
}

CURRENCIES = {code: Currency(code, scale) for code, scale in _SCALES.items()}
