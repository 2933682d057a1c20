"""Rules that a request must pass before it goes to the writer, which cannot judge them itself."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from bahi.domain.access.permissions import authorise_request
from bahi.domain.commands import Command, RejectedRequest, Request, Submission
from bahi.domain.errors import Refusal
from bahi.ledger.books import Books
from bahi.ledger.write.submissions import try_each

Rule = Callable[[Books, Command], Awaitable[None]]  # It raises the refusal, if there is one.


async def precheck(books: Books, submission: Submission, rule: Rule) -> Submission:
    """Return the submission, with a refusal in place of each new request that breaks the rule."""
    requests = list(submission.requests)
    broken = {}
    for index, request in enumerate(requests):
        try:
            # First, so that a rule tells nothing about an account that the key does not reach.
            authorise_request(request.caller, request.command)
        except Refusal:
            continue  # The writer refuses it.
        try:
            await rule(books, request.command)
        except Refusal as refusal:
            broken[index] = RejectedRequest.of(refusal)
    answered = await _answered_keys(books, [requests[index] for index in broken])
    for index, rejected in broken.items():
        if requests[index].key not in answered:
            requests[index] = replace(requests[index], command=rejected)
    return replace(submission, requests=tuple(requests))


async def _answered_keys(books: Books, requests: list[Request]) -> set[str | None]:
    """Return the keys that must get their first answer again, whatever has changed since."""
    if not (keyed := tuple(request for request in requests if request.key is not None)):
        return set()
    verdicts = await try_each(books, keyed)
    return {
        request.key for request, verdict in zip(keyed, verdicts, strict=True) if verdict.replayed
    }
