import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.tune.searches import PASSWORD


def _postgres_program(name):
    found = shutil.which(name) or next(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), None)
    return found or pytest.skip(f"needs PostgreSQL's `{name}`")


@pytest.fixture(scope="session")
def postgres():
    """The URL of a server of our own on loopback, which asks for a password."""
    initdb, pg_ctl = _postgres_program("initdb"), _postgres_program("pg_ctl")
    owner = "postgres" if os.geteuid() == 0 else None  # PostgreSQL will not run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as holder:
        # Bound but not listening: the server can take the port, and the system gives it to nobody else meanwhile.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]

        def run(*command):
            subprocess.run(command, cwd=folder, user=owner, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, owner)
            shutil.chown(Path(folder, "password"), owner)
        run(initdb, "-D", "data", "-U", "tuner", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' -F"
        run(pg_ctl, "start", "-D", "data", "-l", "log", "-o", options, "--timeout=300")
        try:
            yield f"postgresql://tuner:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        finally:
            run(pg_ctl, "stop", "-D", "data", "-m", "immediate", "--timeout=300")
