from package.conftest import _seeded, target  # noqa: F401
