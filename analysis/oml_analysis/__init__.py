"""Load, summarise and draw the results of `oml-run`.

`__init__.pyi` lists the names. Each is imported on first use, so that `--help` doesn't wait.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
