"""Builds the compiled kernel. Where that fails the install goes on, and the Python twin serves."""

from setuptools import Extension, setup

setup(ext_modules=[Extension("logbroker.wire._kernel", ["logbroker/wire/_kernel.pyx"], optional=True)])
