"""Run continual learning experiments from a TOML spec.

docs/python.md describes the functions, and docs/extending.md the classes. `__init__.pyi` lists
them, and each is imported on first use, so that the commands don't wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
