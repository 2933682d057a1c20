from bahi.client.session import Session


class CheckCalls(Session):
    pass
