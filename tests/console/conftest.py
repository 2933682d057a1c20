from contextlib import ExitStack

import pytest

from tests.support.parties.visitors import Visitor


@pytest.fixture
def visitor_as():
    """Signs a browser of its own in with a bookkeeper's key."""
    with ExitStack() as stack:

        def signed_in(bookkeeper):
            visitor = stack.enter_context(Visitor(bookkeeper.url))
            assert visitor.sign_in(bookkeeper.api_key).path == "/console"
            return visitor

        yield signed_in


@pytest.fixture
def console(books, visitor_as):
    return visitor_as(books)
