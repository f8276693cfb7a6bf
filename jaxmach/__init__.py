"""Find when and where an action happens in video, from one to a few examples.

Names load on first use, so that the command line starts without JAX. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
