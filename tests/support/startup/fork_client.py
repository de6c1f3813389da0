"""Let the fork server do the work of a process that is starting. See support/fork_server.py."""

import os
import sys

SERVER_VARIABLE = "OML_TEST_FORK_SERVER"
"""The path of the server's socket. Where it is unset or empty, every process does its own work."""
COMMAND_VARIABLE = "OML_TEST_FORK_COMMAND"
"""Set for a command that may be forked. Workers always may."""


def hand_over():
    """Stand in for a fork until it ends, and end as it did. Return if there is to be no fork."""
    is_worker = " ".join(sys.orig_argv[1:]).startswith("-P -m oml_runner.run.worker")
    may_fork = os.environ.pop(COMMAND_VARIABLE, None) or is_worker
    if not (may_fork and os.environ.get(SERVER_VARIABLE)):
        return
    import json
    import signal
    import socket

    passed_on = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, passed_on)
    request = {
        "pid": os.getpid(),
        "arguments": sys.orig_argv,
        "path": sys.path,
        "environment": dict(os.environ),
        "blocked": list(blocked),
    }
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        try:
            server.connect(os.environ[SERVER_VARIABLE])
            socket.send_fds(server, [json.dumps(request).encode()], [0, 1, 2])
            fork = int(server.recv(32) or 0)
        except OSError:
            fork = 0
        if not fork:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            return
        for number in passed_on:
            signal.signal(number, lambda number, _: server.send(b"%d" % number))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, passed_on)
        status = int(server.recv(32) or 1)
        signal.pthread_sigmask(signal.SIG_BLOCK, passed_on)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status)
