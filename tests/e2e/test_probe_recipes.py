"""The recipes in deploy/probe/. None may fail a job, or take away the PYTHONPATH that it would have had."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.rigs import ROOT, program

pytestmark = pytest.mark.embedded
RECIPES = ROOT / "deploy" / "probe"
PROBE = "/run/rankwatch/probe"


def run(*command, **variables):
    done = subprocess.run(command, env={"PATH": os.environ["PATH"], **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("of_image", "expected"),
    [
        ("PYTHONPATH=/opt/a b:/opt/&\n", f"PYTHONPATH={PROBE}:/opt/a b:/opt/&\n"),
        ("PYTHONPATH=\n", f"PYTHONPATH={PROBE}\n"),
        (f"PYTHONPATH={PROBE}:/opt\n", f"PYTHONPATH={PROBE}:/opt\n"),
        ("OLD_PYTHONPATH=/opt\n", "OLD_PYTHONPATH=/opt\n"),
    ],
)
def test_enroots_hook_adds_to_an_images_path_and_sets_none_of_its_own(tmp_path, of_image, expected):
    (environment := tmp_path / "environment").write_text(of_image)
    run(RECIPES / "enroot-hook.sh", ENROOT_ENVIRON=str(environment))
    assert environment.read_text() == expected


def test_enroots_hook_succeeds_though_it_cannot_do_its_work(tmp_path):
    assert run(RECIPES / "enroot-hook.sh", ENROOT_ENVIRON=str(tmp_path / "missing")) == ""


def test_enroots_mount_may_fail():
    [options] = run("findmnt", "--tab-file", RECIPES / "enroot.fstab", "--fstab", "-no", "OPTIONS").splitlines()
    assert {"nofail", "x-create=dir", "bind", "ro"} <= set(options.split(","))


@pytest.fixture
def in_apptainer(tmp_path):
    """Runs a script in an image that holds only a shell. The agent's folder is tmp_path/agent."""
    apptainer = program(
        "apptainer", "it with `make .venv/apptainer`", f"{os.environ['PATH']}:{ROOT}/.venv/apptainer/bin"
    )
    for name in ("apptainer-with-probe", "apptainer-env.sh"):
        (tmp_path / name).write_text((RECIPES / name).read_text().replace("/run/rankwatch", f"{tmp_path}/agent"))
    (tmp_path / "apptainer-with-probe").chmod(0o755)
    image, scripts = tmp_path / "image", tmp_path / "image" / ".singularity.d" / "env"
    for folder in (scripts, *(image / name for name in ("etc", "proc", "sys", "dev", "tmp", "mnt"))):
        folder.mkdir(parents=True)
    for file in ("/bin/sh", *re.findall(r"/\S+", run("ldd", "/bin/sh"))):
        (image / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, image / file[1:])
    for name in ("99-base.sh", "99-runtimevars.sh"):
        (scripts / name).touch()

    def in_apptainer(script, image_path="", flags=(), **variables):
        (scripts / "90-environment.sh").write_text(f"export PYTHONPATH={image_path}" if image_path else "")
        command = (
            tmp_path / "apptainer-with-probe",
            "exec",
            "--no-privs",
            "--no-home",
            *flags,
            image,
            "sh",
            "-c",
            script,
        )
        return run(*command, PATH=f"{Path(apptainer).parent}:{os.environ['PATH']}", HOME=str(tmp_path), **variables)

    return in_apptainer


@pytest.mark.rig
@pytest.mark.parametrize(
    ("image_path", "flags", "kept"), [("/image", (), "/image"), ("/image", ["--compat"], "/image"), ("", (), "/host")]
)
def test_apptainer_has_the_probe_before_the_path_that_it_would_have_had(
    in_apptainer, tmp_path, image_path, flags, kept
):
    (probe := tmp_path / "agent" / "probe").mkdir(parents=True)
    script = f'test -d {probe} && test -f /mnt/apptainer-env.sh && echo "$PYTHONPATH"'
    shown = in_apptainer(script, image_path, flags, PYTHONPATH="/host", APPTAINER_BIND=f"{tmp_path}:/mnt")
    assert shown == f"{probe}:{kept}"


@pytest.mark.rig
def test_apptainer_runs_the_job_where_the_probe_cannot_be_mounted(in_apptainer, tmp_path):
    assert in_apptainer('echo "$PYTHONPATH"', "/image") == "/image"
    (tmp_path / "agent" / "probe").mkdir(parents=True)
    assert in_apptainer('echo "$PYTHONPATH"', "/image", ["--writable"]) == "/image"
