"""The `Seeds` field."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from grainspeech.base.options import Name
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.rows import Rows
from grainspeech.fields.specs import Spec


@dataclasses.dataclass(frozen=True)
class Seeds(Field):
    """`seeds`, int32 (rows,): a random number for each example in each epoch, for SpecAugment on a device.

    >>> gs.Loader(corpus, gs.Fixed(4), [gs.Seeds()]).batches[0]["seeds"].dtype
    dtype('int32')
    """

    name: Name = "seeds"
    checksum: ClassVar[str] = ""

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        return {self.name: Spec((), "int32")}

    def load(self, rows: Rows) -> Mapping[str, Any]:
        return {self.name: rows.seeds(self.name)}
