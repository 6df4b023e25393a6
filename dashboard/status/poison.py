"""Keeps a record that breaks our own code from holding up all the work behind it."""

import logging
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from django.core import serializers
from django.db import ProgrammingError, transaction
from django.db.models import QuerySet

from dashboard.outages import OUTAGES
from dashboard.status.models import SetAside

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
_NOT_THE_RECORDS = (*OUTAGES, ProgrammingError)  # such as a column that is yet to be migrated


class Poisoned(Exception):
    """The cause is the error."""


def narrowing(work: Callable[[int], Result], most: int = 1) -> Result:
    """Have `work` take fewer and fewer records of its queue. If it fails twice on one, that one is at fault."""
    for fewer in (most >> halvings for halvings in range(most.bit_length())):
        try:
            return work(fewer)
        except _NOT_THE_RECORDS:
            raise
        except Exception:
            continue
    try:
        return work(1)
    except _NOT_THE_RECORDS:
        raise
    except Exception as error:
        raise Poisoned from error


def set_aside(subject: str, rows: QuerySet[Any], poisoned: Poisoned, **instead: Any) -> None:
    """Copy the rows, and then delete them or `instead` change them so."""
    error = "".join(traceback.format_exception(poisoned.__cause__))
    logger.error("Setting aside %s, as /status/ shows.\n%s", subject, error)
    with transaction.atomic():
        if not (found := list(rows.select_for_update())):  # another worker has
            return
        SetAside.objects.create(
            subject=subject, error=error.replace("\0", ""), records=serializers.serialize("json", found)
        )
        same = rows.model._default_manager.filter(pk__in=[row.pk for row in found])
        same.update(**instead) if instead else same.delete()
