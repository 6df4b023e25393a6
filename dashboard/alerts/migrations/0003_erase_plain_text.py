import logging
from typing import Any

from django.db import OperationalError, migrations

from dashboard.vacuum import erase_old_secrets

logger = logging.getLogger(__name__)


def erase_plain_text(apps: Any, schema_editor: Any) -> None:
    """A disk with no room for this must not keep the server from starting."""
    try:
        erase_old_secrets(schema_editor.connection)
    except OperationalError as error:
        logger.error(
            "The channels are encrypted, but their plain text may remain in unused parts of the database's files: %s. "
            "Make room on its disk, and run `rankwatch rotate-key`.",
            error,
        )


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("alerts", "0002_encrypt_channels"), ("access", "0002_protect_sessions")]

    operations = [migrations.RunPython(erase_plain_text)]
