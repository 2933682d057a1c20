from bahi.client.session import Session


class ImportCalls(Session):
    pass
