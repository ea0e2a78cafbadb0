"""The Python API. Its public names are exported by the `streamminer` package."""
