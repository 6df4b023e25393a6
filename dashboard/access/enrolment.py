"""An agent trades the token that all nodes share for one of its own."""

from collections.abc import Sequence

from django.db import IntegrityError, transaction
from django.utils import timezone
from ninja.errors import HttpError

from dashboard.access.models import Role, Token
from dashboard.fleet.conflicts import note_refused_namesake


def enrol(bearer: Token, node: str, secret: str) -> None:
    """The agent chooses the secret, so asking again after a lost reply is harmless."""
    _check_binding(bearer, node)
    own = Token.objects.active().filter(node_name=node)
    if own.filter(sha256=Token.hash(secret)).exists():
        return
    try:
        with transaction.atomic():
            own.filter(pk=bearer.pk).revoke()
            Token.objects.create(name=node, role=Role.AGENT, node_name=node, sha256=Token.hash(secret))
    except IntegrityError:
        if own.exists():
            note_refused_namesake(node, timezone.now())
            raise HttpError(409, _already_enrolled(node)) from None
        raise HttpError(401, "That secret has been used before. Enrol with a new one.") from None


def check_may_send(token: Token, node: str) -> None:
    _check_binding(token, node)
    if token.role == Role.AGENT and may_send([(token.node_name, node)]) != [True]:
        raise HttpError(403, _already_enrolled(node))


def may_send(claims: Sequence[tuple[str, str]]) -> list[bool]:
    """Each is the node that an agent token is bound to, if any, and the node that it speaks for."""
    by_shared = {node for own, node in claims if not own}
    enrolled = set(Token.objects.active().filter(node_name__in=by_shared).values_list("node_name", flat=True))
    return [own == node if own else node not in enrolled for own, node in claims]


def _check_binding(token: Token, node: str) -> None:
    if token.node_name and token.node_name != node:
        raise HttpError(403, f"This token belongs to node {token.node_name}, not {node}.")


def _already_enrolled(node: str) -> str:
    return f"Node {node} has a token of its own. If it was reimaged, run: rankwatch token revoke --node {node}"
