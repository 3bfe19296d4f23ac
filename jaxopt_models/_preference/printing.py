"""How the answers print."""

from typing import Any

from jaxopt_models._status import Indexable


class Answer(Indexable):
    """A result that prints its status, and then a line for each field."""

    def _shown(self) -> dict[str, Any]:
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = self._shown()
        width = max(map(len, shown)) + 2
        values = {
            name: str(value).replace("\n", "\n" + " " * width) for name, value in shown.items()
        }
        return "\n".join([str(self.status), *(f"{n:{width}}{v}" for n, v in values.items())])
