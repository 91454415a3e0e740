"""Public classes pickle as built-in and NumPy values, under a public name, with a version."""

import pkgutil
from typing import Any, SupportsIndex

FORMAT = 1  # a pickle without a version has format 0


def _restore(name: str) -> Any:
    """Return an empty instance of a public class. Pickles call it as `kmfast._restore`."""
    return object.__new__(pkgutil.resolve_name(f"kmfast:{name}"))


_restore.__module__ = "kmfast"


class Stored:
    """Pickle would name the module that defines a class, which must be free to move."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not type(self).__module__.startswith("kmfast."):  # a user's subclass
            return super().__reduce_ex__(protocol)
        return _restore, (type(self).__name__,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format", 0)) > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, by a later kmfast. "
                f"This one reads the formats up to {FORMAT}: upgrade it."
            )
        vars(self).update(self._upgrade_state(state, version))

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert `state` to the current format, with defaults that preserve its behavior."""
        return state
