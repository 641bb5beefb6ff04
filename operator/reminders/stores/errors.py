"""The ways in which a store fails."""


class StoreError(Exception):
    """The store failed. A write that ends this way may or may not have been applied."""


class StoreRefused(StoreError):
    """The store cannot be used as it is configured; trying again will not help."""


class StoreLost(StoreRefused):
    """The store was deleted or replaced while it was open, and whoever uses it must stop."""


class Fenced(Exception):
    """Someone else has taken the partition. Nothing was written."""


class WriteRejected(StoreError):
    """Nothing was written, and the same changes would be refused again.

    `rows` has the ids of the new rows that are to blame, if the store can tell.
    """

    def __init__(self, cause: str = "", rows: frozenset[str] = frozenset()) -> None:
        super().__init__(cause)
        self.rows = rows


class StoreFull(WriteRejected):
    """The store is short of space, and takes no write that adds to it."""
