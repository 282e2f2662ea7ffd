"""`TimeFacts`: what a view does to time. Fields and loaders go by these facts, and never by which view it is."""

from typing import NamedTuple


class TimeFacts(NamedTuple):
    """What a view, with all the views under it, does to the time of stored rows.

    Attributes:
      cuts: An example can be a part of a stored row.
      cuts_on_a_grid: Cuts fall at regular times, whatever is said there. Examples are planned at the full size.
      is_random: Cuts are drawn anew in each epoch.
      joins: An example can be made of several stored rows.
      changes_speed: An example can be played faster or slower, and can have copies at other speeds.
      renumbers_turns: An example numbers its supervisions among those that it shows, and not as its stored row does.
      has_overlaps: Two examples can show the same stretch of one recording.
      fastest: The greatest speed that an example is played at.
    """

    cuts: bool = False
    cuts_on_a_grid: bool = False
    is_random: bool = False
    joins: bool = False
    changes_speed: bool = False
    renumbers_turns: bool = False
    has_overlaps: bool = False
    fastest: float = 1.0

    @property
    def cuts_or_joins(self) -> bool:
        """Whether an example can say something else than one stored row does."""
        return self.cuts or self.joins

    @property
    def is_edited(self) -> bool:
        """Whether an example can be anything but one stored row as it is."""
        return self.cuts or self.joins or self.changes_speed

    def beside(self, other: "TimeFacts") -> "TimeFacts":
        """The facts of a view that has examples of both."""
        return TimeFacts._make(map(max, self, other))

    def then(self, later: "TimeFacts") -> "TimeFacts":
        """The facts of a view that does `later` to these examples."""
        return self.beside(later)._replace(fastest=self.fastest * later.fastest)
