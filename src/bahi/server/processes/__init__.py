"""Runs one server as several processes, so that it can use several cores.

The process that `bahi serve` starts is the supervisor. It prepares the ledger, and then keeps three
kinds of child running: fronts, which answer callers; writers, which decide and commit; and one
process for background work. To the database they are like several servers, so safety rests on the
head's version alone.

    sizing      how many fronts a server has
    supervisor  starts the children, and keeps what must be one for the whole server
    children    one child, as the supervisor sees it
    plan        what the supervisor tells a child
    roles       what a child does
    writers     the way from any process to a shard's writer
    link        calls between two processes
"""
