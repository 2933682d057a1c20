"""Work that is done once, in the process that runs the tests and in the one that they fork."""

import os
from functools import cache

from httpx._transports import default

_create_ssl_context = default.create_ssl_context


@cache
def _ssl_context(_authorities, **options):
    return _create_ssl_context(**options)


def _cached_ssl_context(**options):
    return _ssl_context(os.environ.get("SSL_CERT_FILE"), **options)


# Each new httpx client reads every certificate authority, which takes longer than most tests.
default.create_ssl_context = _cached_ssl_context
_cached_ssl_context(verify=True, cert=None, trust_env=True)
