from django.db import models
from django.utils import timezone


class SetAside(models.Model):
    """Records on which the server's own code fails. They are kept out of the way, so that all else goes on."""

    time = models.DateTimeField(default=timezone.now, db_index=True)
    subject = models.CharField(max_length=512)
    error = models.TextField(help_text="With its traceback")
    records = models.TextField(help_text="As Django serializes them to JSON")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.subject

    @property
    def last_words(self) -> str:
        return self.error.strip().rpartition("\n")[2]
