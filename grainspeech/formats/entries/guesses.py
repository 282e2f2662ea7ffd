"""`Guess`: a reading that the converter chose, where another reading would have given other values."""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from grainspeech.base.errors import brief

Options = tuple[str, ...]  # as the command line spells them


class Guess(NamedTuple):
    """A choice among readings, which a reader adds to each entry that it affects.

    The summary adds up those that have the same `what`, and `--strict` refuses them.

    Attributes:
      what: The reading that was chosen, as a statement. It is the same for all the rows of one kind.
      example: The place of this row, and the values that show the choice.
      options: Those that state this reading, so that it is no guess any more.
      others: Each other reading, as a statement, with the options that choose it.
    """

    what: str
    example: str
    options: Options
    others: tuple[tuple[str, Options], ...] = ()

    def report(self) -> dict[str, Any]:
        others = {reading: shlex.join(options) for reading, options in self.others}
        return {"what": self.what, "example": self.example, "options": shlex.join(self.options), "others": others}


def repeated(flag: str, *values: str) -> Options:
    """An option, once for each value."""
    return tuple(word for value in values for word in (flag, value))


def show_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={brief(value, 60)}" for key, value in values.items())
