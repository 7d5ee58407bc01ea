"""Builds the compiled modules. Where that fails the install goes on, and their Python twins serve."""

import sys
from glob import glob

from setuptools import Extension, setup

parts = sorted(glob("logbroker/wire/*.pxi"))
extensions = [Extension("logbroker.wire._kernel", ["logbroker/wire/_kernel.pyx"], depends=parts, optional=True)]
if sys.platform == "linux":
    extensions.append(Extension("logbroker.partition._bulk", ["partition/_bulk.pyx"], optional=True))
setup(ext_modules=extensions)
