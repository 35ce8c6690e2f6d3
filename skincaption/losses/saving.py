from typing import Any, Self


class SavedByArguments:
    """A loss whose frozen network is left out of a saved trainer, and loaded again from where it came."""

    def _remember(self, **arguments: Any) -> None:
        self._arguments = {
            name: str(value) if name.endswith("_file") and value else value
            for name, value in arguments.items()
        }

    def get_config(self) -> dict[str, Any]:
        return self._arguments

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)
