"""Import torch once, and fork the tests' commands and workers from that process.

A command or worker still starts as a real process, with its real parent. Before it imports
anything, `startup/fork_client.py` sends its arguments, environment and streams here. It then stands
in for the fork: it passes signals on, and ends as the fork does. If it is killed, so is the fork.

A fork is no descendant of its stand-in, whose memory stays small. A test that looks at either needs
`UNFORKED` in its environment. `OML_TEST_FORK_SERVER= pytest` forks nothing at all.
"""

import atexit
import gc
import importlib
import json
import os
import re
import resource
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path

from support.startup.fork_client import SERVER_VARIABLE

STARTUP_FOLDER = Path(__file__).with_name("startup")
UNFORKED = {SERVER_VARIABLE: ""}

_PRELOADED = (
    *("torch", "torch._dynamo", "numba", "netCDF4", "xarray", "scipy.stats", "typer"),
    *("oml_runner.run.launch", "oml_runner.run.worker.worker"),
)
_READ_AT_START = re.compile(r"PYTHON(?!PATH)|LANG|LC_|TZ$|LD_|ATEN_|CUDA_|MKL_|NUMBA_|TORCH_")
_LONGEST_REQUEST = 2**20


@contextmanager
def fork_server():
    """Yield the variables that lead new processes to a server. It loads nothing until then."""
    if sys.platform != "linux" or os.environ.get(SERVER_VARIABLE) == "":
        yield {}
        return
    # The path of pytest's own folder is too long for a socket.
    with (
        tempfile.TemporaryDirectory(prefix="forks-", dir="/tmp") as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        with subprocess.Popen(
            [sys.executable, "-m", __name__, str(listener.fileno())],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        ) as server:
            # If the server ends early, its clients are then refused and don't wait for ever.
            listener.close()
            paths = filter(None, [str(STARTUP_FOLDER), os.environ.get("PYTHONPATH")])
            yield {SERVER_VARIABLE: address, "PYTHONPATH": os.pathsep.join(paths)}
    assert server.returncode == 0, "the fork server failed, so every process started slowly"


def _preload():
    gc.disable()
    for name in _PRELOADED:
        importlib.import_module(name)
    # Numba sets itself up when it first compiles, or first loads from its cache.
    sys.modules["numba"].njit(lambda: 0)()
    gc.freeze()
    gc.enable()


def _serve(listener):
    """Fork for each request until standard input closes. Only a fork returns, with its request."""
    if sys.stdin in select.select([sys.stdin, listener], [], [])[0]:
        sys.exit()
    start = _start_conditions(os.getpid(), os.environ)
    _preload()
    child_ended, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    forks = {}
    while True:
        ready = select.select([sys.stdin, listener, child_ended, *forks], [], [])[0]
        if sys.stdin in ready:
            for pid in forks.values():
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            os._exit(0)
        if child_ended in ready:
            child_ended.recv(1024)
        for client, pid in list(forks.items()):
            if _attend(client, pid, has_spoken=client in ready):
                del forks[client]
                client.close()
        if listener in ready:
            client = listener.accept()[0]
            message, streams, *_ = socket.recv_fds(client, _LONGEST_REQUEST, 3)
            if message and _can_fork(request := json.loads(message), start):
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                if not (pid := os.fork()):
                    signal.set_wakeup_fd(-1)
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    for connection in (listener, child_ended, wakeup, client, *forks):
                        connection.close()
                    return request, streams
                signal.pthread_sigmask(signal.SIG_SETMASK, [])
                forks[client] = pid
                _tell(client, pid)
            else:
                client.close()
            for stream in streams:
                os.close(stream)


def _attend(client, pid, has_spoken):
    """Pass a client's signal on to its fork, and return whether the fork has ended."""
    if has_spoken:
        number = signal.SIGKILL
        with suppress(OSError, ValueError):
            number = int(client.recv(32))
        os.kill(pid, number)
    has_ended, status = os.waitpid(pid, os.WNOHANG)
    if has_ended:
        _tell(client, os.waitstatus_to_exitcode(status))
    return has_ended


def _tell(client, number):
    with suppress(OSError):
        client.send(b"%d" % number)


def _status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return dict(line.split(":", 1) for line in lines)


def _start_conditions(pid, environment):
    """Return what a fork can't change: its program, its rights, and what libraries have read."""
    rights = [_status(pid)[name] for name in ("Uid", "Gid", "CapEff")]
    variables = {name: value for name, value in environment.items() if _READ_AT_START.match(name)}
    return Path(f"/proc/{pid}/exe").resolve(), rights, variables


def _can_fork(request, start):
    folders = filter(None, request["environment"].get("PYTHONPATH", "").split(os.pathsep))
    first_found = {path.stem for folder in folders for path in Path(folder).glob("*")}
    if (first_found - {"oml_runner", "sitecustomize", "support"}) & sys.modules.keys():
        return False
    with suppress(OSError):
        return _start_conditions(request["pid"], request["environment"]) == start
    return False


def _take_over(request, streams):
    """Give this fork all that its stand-in got from its parent."""
    pid = request["pid"]
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        buffering = 1 if name == "stderr" or os.isatty(number) else -1
        new = open(number, old.mode, buffering, old.encoding, old.errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.environ.clear()
    os.environ.update(request["environment"])
    os.chdir(f"/proc/{pid}/cwd")
    os.umask(int(_status(pid)["Umask"], 8))
    os.sched_setaffinity(0, os.sched_getaffinity(pid))
    for limit in (resource.RLIMIT_AS, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE):
        resource.setrlimit(limit, resource.prlimit(pid, limit))
    os.getppid = lambda: int(_status(pid)["PPid"])
    tempfile.tempdir = None
    sys.orig_argv, sys.path[:] = request["arguments"], request["path"]
    sys.path_importer_cache.clear()


def _start_afresh():
    """Undo what a new process wouldn't share with this one, and run its `sitecustomize`."""
    torch = sys.modules["torch"]
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0))))
    torch.default_generator.seed()
    sys.modules["numpy"].random.seed()
    # A job imports the snapshot of the code that was submitted.
    is_other_code = PathFinder.find_spec("oml_runner").origin != sys.modules["oml_runner"].__file__
    forgotten = {"sitecustomize", "support", *["oml_runner"] * is_other_code}
    for name in [name for name in sys.modules if name.partition(".")[0] in forgotten]:
        del sys.modules[name]
    importlib.import_module("fork_client").hand_over = lambda: None
    importlib.import_module("sitecustomize")


def _run_program():
    """Run `python SCRIPT ...` or `python -P -m MODULE ...`, and return its exit status."""
    try:
        if sys.orig_argv[1:3] == ["-P", "-m"]:
            sys.argv = sys.orig_argv[3:]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.argv = sys.orig_argv[1:]
            sys.path.insert(0, str(Path(sys.argv[0]).parent))
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


if __name__ == "__main__":
    request, streams = _serve(socket.socket(fileno=int(sys.argv[1])))
    _take_over(request, streams)
    _start_afresh()
    signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked"])
    status = _run_program()
    # This is how Python ends, but for taking every module apart, which is slow with torch.
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
