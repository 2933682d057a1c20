from bahi.client.session import Session


class ClosingCalls(Session):
    pass
