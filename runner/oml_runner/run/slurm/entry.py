"""What a job's script runs: submitit's own entry point, with stop signals held back meanwhile.

Imports from a shared file system can take minutes, and submitit would then drop a SIGTERM.
"""

import signal

STARTED_VARIABLE = "OML_JOB_STARTED"
"""When this attempt's script began, in seconds since 1970."""

_HELD = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


def release_signals() -> None:
    """Let the stop signals through. Any that came meanwhile arrive now."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HELD)


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)

    from submitit.core.submission import submitit_main

    submitit_main()
