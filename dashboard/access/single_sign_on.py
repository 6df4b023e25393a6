"""Signs in whoever a trusted proxy names in a header."""

import re

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.hashers import make_password
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse

from dashboard.access.models import Role, User
from dashboard.access.proxies import is_from_a_proxy
from dashboard.pages.middleware import View


def believe_the_proxy(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        is_vouched_for = is_from_a_proxy(request) and not re.match(settings.FOR_MACHINES, request.path_info.lstrip("/"))
        name = settings.SSO_HEADER and is_vouched_for and request.headers.get(settings.SSO_HEADER)
        # A first user who came this way would use up the link that creates the admin.
        if name and name != request.user.get_username() and User.objects.filter(role=Role.ADMIN).exists():
            login(request, _user_called(name))
        return get_response(request)

    return middleware


def _user_called(name: str) -> User:
    try:
        User._meta.get_field("username").run_validators(name)
    except ValidationError:
        raise PermissionDenied("The name that the proxy gives has more than letters, digits and @.+-_ in it.") from None
    user, _ = User.objects.get_or_create(username=name, defaults={"password": make_password(None)})
    if not user.is_active:
        raise PermissionDenied(f"An admin has disabled {name}.")
    return user
