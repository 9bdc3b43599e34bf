from package.conftest import target

__all__ = ["target"]
