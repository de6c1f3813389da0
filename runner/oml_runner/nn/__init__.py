"""Networks, losses and update rules. They take tensors, never settings.

These modules load torch, so kinds reach them through this package, which loads each on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
