from bahi.client.session import Session


class FeedCalls(Session):
    pass
