"""Email, with the messages about one subject in one thread."""

import smtplib
from email.message import EmailMessage
from email.utils import format_datetime
from urllib.parse import unquote, urlsplit

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from collectors.tls import client_context
from dashboard import outbound
from dashboard.alerts.models import Delivery
from dashboard.alerts.notice import cut
from dashboard.alerts.receivers.receiver import NotDelivered, Receiver, headline

_PORTS = {"smtp+tls": 587, "smtps": 465, "smtp": 25}
_SUBJECT = 200


class Email(Receiver):
    schemes = tuple(_PORTS)

    def prepare(self) -> None:
        super().prepare()
        if (url := urlsplit(self.channel.url)).password and url.scheme == "smtp":
            raise ValidationError({"url": "smtp:// would send the password in the clear. Use smtp+tls:// or smtps://."})
        if not self.channel.sender:
            raise ValidationError({"sender": "Give the address that the mail comes from."})
        for address in self.channel.to or [""]:
            try:
                validate_email(address)
            except ValidationError:
                raise ValidationError({"to": f"Give one or more email addresses. {address!r} is none."}) from None

    def send(self, delivery: Delivery) -> None:
        try:
            if refused := self._submit(self._message(delivery)):  # another try would repeat it to the others
                raise NotDelivered(f"{_in_words(refused)}. The others got it.", is_final=True)
            return
        except smtplib.SMTPRecipientsRefused as error:
            refused = error.recipients
        except smtplib.SMTPResponseException as error:
            refused = {"the message": (error.smtp_code, error.smtp_error)}  # type: ignore[dict-item]
        raise NotDelivered(_in_words(refused), is_final=all(code >= 500 for code, _ in refused.values()))

    def _submit(self, message: EmailMessage) -> dict[str, tuple[int, bytes]]:
        url, tls, timeout = urlsplit(self.channel.url), client_context(), outbound.DEADLINE_S
        host, port = url.hostname or "", url.port or _PORTS[url.scheme]
        outbound.check_host(host)
        with (
            smtplib.SMTP_SSL(host, port, timeout=timeout, context=tls)
            if url.scheme == "smtps"
            else smtplib.SMTP(host, port, timeout=timeout)
        ) as server:
            assert server.sock
            outbound.check_address(server.sock.getpeername()[0])
            if url.scheme == "smtp+tls":
                server.starttls(context=tls)
            if url.username:
                server.login(unquote(url.username), unquote(url.password or ""))
            return server.send_message(message)

    def _message(self, delivery: Delivery) -> EmailMessage:
        notice, message = delivery.notice, EmailMessage()
        # Python decodes `=?…?=` in a header that it is given, and what comes out may hold a line break.
        message["Subject"] = cut(f"[rankwatch] {headline(delivery)}".replace("=?", "= ?"), _SUBJECT)
        message["From"], message["To"] = self.channel.sender, ", ".join(self.channel.to)
        message["Date"] = format_datetime(delivery.created_at)
        message["Message-ID"] = f"<{delivery.key}@rankwatch>"
        message["References"] = f"<{self.channel.key}.{delivery.subject.replace(' ', '-')}@rankwatch>"
        message["Auto-Submitted"] = "auto-generated"
        facts = "\n".join(f"{name}: {fact}" for name, fact in notice.facts.items())
        text = "\n\n".join(filter(None, [notice.title, notice.body, facts, notice.url]))
        message.set_content(text, cte="quoted-printable")
        return message


def _in_words(refused: dict[str, tuple[int, bytes]]) -> str:
    each = (f"{what}: {code} {said.decode(errors='replace')}" for what, (code, said) in refused.items())
    return f"It refused {'; '.join(each)}"
