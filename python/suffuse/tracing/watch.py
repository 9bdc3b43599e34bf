"""Tells quickly whether many objects still refer to what they did."""

from collections.abc import Iterable

from suffuse import _runtime


def _has_version(source: object) -> bool:
    # Reordering an OrderedDict is no write to the dict below it.
    return type(source) is dict or (issubclass(type(source), dict) and not dict.__len__(source))  # type: ignore[arg-type]


class Watch:
    def __init__(self, sources: Iterable[object], picks: list[object]) -> None:
        """`picks` has a dict and one of its keys, any number of times."""
        self._dicts: list[object] = []
        self._others: list[object] = []
        for source in {id(each): each for each in sources}.values():
            (self._dicts if _has_version(source) else self._others).append(source)
        self._picks = picks
        self._version = _runtime.sum_versions(self._dicts)
        self._entries = _runtime.list_referents(self._dicts, [])
        self._referents = _runtime.list_referents(self._others, picks)

    def is_current(self) -> bool:
        version = _runtime.sum_versions(self._dicts)
        if version is None or version != self._version:
            if not _runtime.are_referents(self._dicts, [], self._entries):
                return False
            self._version = version
        return _runtime.are_referents(self._others, self._picks, self._referents)
