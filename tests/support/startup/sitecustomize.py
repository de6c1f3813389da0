"""Python runs this file at start-up, because the tests put its folder on PYTHONPATH."""

import fork_client

fork_client.hand_over()
