"""Standard Webhooks."""

import base64
import hmac
import secrets
import time
from http import HTTPStatus

import msgspec
from django.core.exceptions import ValidationError

from dashboard.alerts.models import Delivery
from dashboard.alerts.receivers.receiver import NotDelivered, Receiver

_PREFIX = "whsec_"


class Webhook(Receiver):
    def prepare(self) -> None:
        super().prepare()
        self.channel.secret = self.channel.secret or _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
        try:
            is_usable = 24 <= len(_key(self.channel.secret)) <= 64
        except ValueError:
            is_usable = False
        if not is_usable:
            raise ValidationError({"secret": f"Write {_PREFIX} and 24 to 64 bytes in base64, or leave it out."})

    def send(self, delivery: Delivery) -> None:
        body = msgspec.json.encode({"type": delivery.type, "timestamp": delivery.created_at, "data": delivery.data})
        message, now = f"msg_{delivery.key}", int(time.time())
        signature = sign(self.channel.secret, message, now, body)
        headers = {"webhook-id": message, "webhook-timestamp": str(now), "webhook-signature": signature}
        self.post(self.channel.url, body, headers)

    def refusal(self, status: int, why: str, wait_s: float) -> NotDelivered:
        """A receiver in the middle of a deployment answers anything, so only 410 means no."""
        return NotDelivered(why, wait_s=wait_s, is_gone=status == HTTPStatus.GONE)


def sign(secret: str, message: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(_key(secret), f"{message}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def _key(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix(_PREFIX), validate=True)
