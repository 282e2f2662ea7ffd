"""`Field`: some arrays of a batch. The built-in ones are written on it too."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from numpy.typing import NDArray

from grainspeech.base.options import Options, config_key
from grainspeech.fields.examples import Examples
from grainspeech.fields.rows import Rows
from grainspeech.fields.specs import Spec

Batch = dict[str, NDArray[Any]]


class BoundField(Protocol):
    """What `Field.bind` returns."""

    def specs(self, examples: Examples) -> Mapping[str, Spec]: ...
    def load(self, rows: Rows) -> Mapping[str, Any]: ...


class Field(Options):
    """The base of your own field: a dataclass that defines `specs` and `load`.

    Its options are checked against their annotations and go into a checkpoint's fingerprint. Once it is defined, a
    config can name it in snake case. An exception that it raises names the example.

    >>> @dataclasses.dataclass(frozen=True)
    ... class Peak(gs.Field):
    ...     def specs(self, examples):
    ...         return {"peak": gs.Spec((), "float32")}
    ...     def load(self, rows):
    ...         return {"peak": [abs(example["audio"]).max() for example in rows]}
    >>> gs.Loader(corpus, gs.Fixed(4), [Peak()]).batches[0]["peak"].shape
    (4,)
    """

    subclasses: ClassVar[dict[str, type["Field"]]] = {}  # users', by their config keys

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.is_built_in():
            Field.subclasses[config_key(cls)] = cls

    @property
    def key(self) -> str:
        """Its name in `loader.fields`: its option `name` if it has one, or else its config key."""
        return getattr(self, "name", None) or config_key(type(self))

    def bind(self, examples: Examples) -> BoundField:
        """Prepares, once for each loader. Returns what has `specs` and `load`; by default, the field itself.

        That is what `loader.fields[key]` gives. If it has a `checksum`, text that covers all that it reads, a
        checkpoint keeps that. Otherwise a checkpoint is tied to every column and array.

        >>> gs.Loader(corpus, gs.Fixed(4), [gs.Label()]).fields["label"].vocabulary
        ['a', 'b', 'c']
        """
        return self

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        """A `Spec` for each of its arrays, by batch key."""
        raise NotImplementedError(f"{type(self).__name__} must define specs(self, examples).")

    def load(self, rows: Rows) -> Mapping[str, Any]:
        """Each array: a list with an item for each row, or all of them in one array. Called from many threads at once.

        An array that is already padded along its None axis comes with `<name>_lengths`. A row's values must depend only
        on its example and its generator, or batches would differ between host counts.
        """
        raise NotImplementedError(f"{type(self).__name__} must define load(self, rows).")

    def reads_from(self) -> str | None:
        """The name of the recording, array or column that it reads. Define it to let the field work on a partner.

        If the name is `partner.name`, the loader calls `reading_from(name)`, and binds that field to the partners.
        """
        return None

    def reading_from(self, source: str) -> "Field":
        """A copy that reads `source`, and has the same batch keys. Define it together with `reads_from`.

        >>> gs.Tokens("prompt.text").reading_from("text")
        Tokens(column='text', ...name='prompt_text'...)
        """
        raise NotImplementedError(f"{type(self).__name__} defines reads_from, and so must define reading_from.")
