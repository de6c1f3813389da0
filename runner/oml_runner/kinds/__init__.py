"""A spec's tables as classes. Each kind holds its settings, its checks and its algorithm.

Planning imports all of this, and must not wait for torch. A function that needs torch or
`oml_runner.learning` therefore imports it itself.
"""
