"""The progress bar."""

from typing import Any, Self


class Progress:
    """A tqdm bar that counts the steps of each phase, or nothing. Use it in a `with` block."""

    def __init__(self, is_shown: bool = False) -> None:
        self._bar: Any = None
        if is_shown:
            from tqdm.auto import tqdm  # slow to import, and it looks for a notebook

            self._bar = tqdm(desc="kmfast", unit=" steps", miniters=1)

    def start_phase(self, description: str) -> None:
        """There is no total to show, since the number of steps depends on the data."""
        if self._bar is not None:
            self._bar.set_description_str(f"kmfast {description}", refresh=False)
            self._bar.reset()

    def add_steps(self, count: int = 1) -> None:
        if self._bar is not None:
            self._bar.update(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


SILENT = Progress()
