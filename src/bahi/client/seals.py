from bahi.client.session import Session


class SealCalls(Session):
    pass
