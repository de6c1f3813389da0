"""A real SLURM of one node, on loopback, for as long as a `with` block lasts."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

_SCRIPT = Path(__file__).with_name("one-node.sh")
_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ss")
_ACCOUNTING_PROGRAMS = ("slurmdbd", "mariadbd", "mariadb-install-db")


def lacking(*, accounting):
    """What this machine lacks for such a cluster."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = _PROGRAMS + (_ACCOUNTING_PROGRAMS if accounting else ())
    absent = [program for program in programs if not shutil.which(program, path=path)]
    return absent + ([] if os.geteuid() == 0 else ["root"])


class Cluster:
    def __init__(self, folder, accounting):
        self.accounting = accounting
        self.variables = {"SLURM_CONF": f"{folder}/slurm.conf"}

    def run(self, *command):
        done = subprocess.run(
            command, env=os.environ | self.variables, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def queue(self, column="%i"):
        """One column for each job that is waiting or running, by its id."""
        lines = self.run("squeue", "--noheader", "--array", f"--format=%i {column}").splitlines()
        return dict(line.split(" ", 1) for line in lines)


@contextmanager
def one_node(*, accounting, max_array=1001):
    # Not pytest's folder, whose path is too long for a unix socket.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        settings = {"ACCT": int(accounting), "PORT": _free_ports(3), "MAX_ARRAY": max_array}
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        try:
            script = ["bash", _SCRIPT]
            subprocess.run(
                [*script, "up", folder], env=environment, stdout=subprocess.PIPE, check=True
            )
            yield Cluster(folder, accounting)
        finally:
            subprocess.run([*script, "down", folder], check=True)


def _free_ports(count):
    """The first of `count` free ports in a row, below those that the kernel hands out."""
    while True:
        first = 20_000 + secrets.randbelow(10_000)
        with ExitStack() as sockets:
            try:
                for port in range(first, first + count):
                    sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
            except OSError:
                continue
        return first
