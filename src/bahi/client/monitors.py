from bahi.client.session import Session


class MonitorCalls(Session):
    pass
