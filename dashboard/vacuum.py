"""Removes the old values of changed and deleted rows from the database's files."""

from django.db.backends.base.base import BaseDatabaseWrapper

# pg_statistic keeps samples of each column's values.
_TABLES_WITH_SECRETS = (
    "alerts_channel, alerts_delivery, audit_entry, django_session, access_signinattempt, pg_statistic"
)


def erase_old_secrets(connection: BaseDatabaseWrapper) -> None:
    """Call it outside a transaction. SQLite rewrites its whole file, and needs room for two more copies of it."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(f"VACUUM FULL {_TABLES_WITH_SECRETS}")
        else:
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
