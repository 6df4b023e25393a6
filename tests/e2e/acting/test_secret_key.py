"""The secrets of a first-release database, through the upgrade, a change of key and a move to PostgreSQL."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.e2e.acting.conftest import add_channel, admin
from tests.e2e.stack import Server
from tests.rigs import eventually
from tests.services import Postgres

ROUTING_KEY = "R0UT1NG" * 4 + "abcd"
_FILL_FIRST_RELEASE = """
import json, sys, django
from django.conf import settings
django.setup()
settings.SESSION_ENGINE = "django.contrib.sessions.backends.db"
from django.contrib.sessions.backends.db import SessionStore
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils.crypto import salted_hmac

first = [(app, "0001_initial") for app in ("access", "alerts", "audit", "sessions")]
apps = MigrationExecutor(connection).migrate(first).apps
if connection.vendor == "sqlite":
    connection.cursor().execute("PRAGMA secure_delete=OFF")  # as SQLite is built by default
channels = apps.get_model("alerts", "Channel").objects
channels.create(name="on call", kind="pagerduty", url=sys.argv[1], secret=sys.argv[2], last_error="Who is T0KEN-user?")
for number in range(50):
    channels.create(name=f"deleted {number}", kind="slack", url="https://slack.invalid/" + "T0KEN" * 300)
channels.filter(kind="slack").delete()
cookies = {}
for name in ("active", "deactivated"):
    user = apps.get_model("access", "User").objects.create(username=name, password="!", is_active=name == "active")
    salt = "django.contrib.auth.models.AbstractBaseUser.get_session_auth_hash"
    session = SessionStore()
    session.update({"_auth_user_id": str(user.pk), "_auth_user_backend": settings.AUTHENTICATION_BACKENDS[0]})
    session["_auth_user_hash"] = salted_hmac(salt, "!", algorithm="sha256").hexdigest()
    session.save()
    cookies[name] = session.session_key
print(json.dumps(cookies))
"""


def stored_bytes(server):
    if server.is_embedded:
        return b"".join(path.read_bytes() for path in Path(server.env["RANKWATCH_DATA"]).glob("rankwatch.sqlite3*"))
    with psycopg.connect(server.env["DATABASE_URL"], autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        folder = "(SELECT 'base/' || oid FROM pg_database WHERE datname = current_database())"
        files = f"SELECT pg_read_binary_file({folder} || '/' || name, 0, 1 << 28, true) FROM pg_ls_dir({folder}) name"
        return b"".join(content or b"" for [content] in connection.execute(files))


def send_test(server, receiver):
    before = len(receiver.requests)
    admin(server, "channels/1/test")
    return eventually(lambda: receiver.requests[before:])[0]


def test_the_upgrade_leaves_no_plain_text_and_keeps_channels_and_sessions_working(tmp_path, receiver):
    with Server(tmp_path) as server:
        url = f"{receiver.url.replace('//', '//T0KEN-user@')}/T0KEN-path"
        environment = server.env | {"DJANGO_SETTINGS_MODULE": "dashboard.settings"}
        command = [sys.executable, "-c", _FILL_FIRST_RELEASE, url, ROUTING_KEY]
        cookies = json.loads(subprocess.check_output(command, env=environment))
        assert b"T0KEN" in stored_bytes(server)

        server.with_tokens()
        stored = stored_bytes(server)
        assert [secret for secret in ("T0KEN", ROUTING_KEY, *cookies.values()) if secret.encode() in stored] == []
        server.query("UPDATE access_user SET is_active = true RETURNING id")
        server.start()
        request = send_test(server, receiver)
        assert (request.path, request.json["routing_key"]) == ("/T0KEN-path", ROUTING_KEY)
        answers = {name: httpx.get(server.url, cookies={"rankwatch_session": key}) for name, key in cookies.items()}
        assert {name: answer.status_code for name, answer in answers.items()} == {"active": 200, "deactivated": 302}


@pytest.mark.embedded
def test_the_data_folders_key_is_rotated_while_the_server_runs(server, receiver):
    folder = Path(server.env["RANKWATCH_DATA"])
    add_channel(server, receiver.url)
    old_key = (folder / "secret-key").read_text()
    assert (done := server.run("rotate-key")).returncode == 0, done.stderr
    assert (folder / "old-secret-keys").read_text() == old_key
    (folder / "old-secret-keys").unlink()
    assert send_test(server, receiver).json["type"] == "test"

    new_key = (folder / "secret-key").read_text()
    (folder / "secret-key").write_text(old_key)
    refused = server.run("rotate-key")
    assert (refused.returncode, "RANKWATCH_OLD_SECRET_KEYS" in refused.stderr) == (1, True)

    for given in ({"RANKWATCH_OLD_SECRET_KEYS": new_key}, {"RANKWATCH_OLD_SECRET_KEYS": ""}):
        server.env |= {"RANKWATCH_SECRET_KEY": "a key in the environment", **given}
        assert (done := server.run("rotate-key")).returncode == 0, done.stderr


@pytest.mark.rig
@pytest.mark.embedded
def test_channels_move_to_postgresql_whichever_key_the_new_server_has(server, receiver, tmp_path):
    add_channel(server, receiver.url)
    server.stop()
    old_folder = server.env["RANKWATCH_DATA"]
    given_key = {"RANKWATCH_SECRET_KEY": "the key in .env"}
    as_compose = given_key, given_key | {"RANKWATCH_DATA": str(tmp_path / "another container")}
    as_systemd = {}, given_key | {"RANKWATCH_DATA": old_folder}
    with Postgres() as postgres:
        for of_import, of_server in (as_compose, as_systemd):
            with Server(tmp_path, postgres.url, RANKWATCH_DATA=str(tmp_path / "shell"), **of_import) as new:
                assert (done := new.run("import", "embedded", old_folder)).returncode == 0, done.stderr
                new.env |= of_server
                assert (done := new.run("rotate-key")).returncode == 0, done.stderr
