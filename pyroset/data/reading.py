"""What a user can say of how a data set is read, where it could be read in two ways."""

from dataclasses import dataclass

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn

NO_SPLITS = "none"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Options of the commands. None leaves one to the rules in docs/inputs.md, which refuse what is in doubt."""

    class_depth: int | None = None
    """None is 1, but leaves it open whether a folder with a doubtful name is a class."""
    label_column: str | None = None
    path_column: str | None = None
    split_by: str | None = None
    """A column, or `NO_SPLITS`."""
    missing: str | None = None
    """The one label, beside the empty one, that means no class."""

    def doubt_folders(self, cause: str, remedy: str) -> None:
        """`cause` is why some folders may not be classes, and `remedy` what to do if they are not."""
        if self.class_depth is None:
            raise PyrosetError(f"{cause}; {remedy}, or give --class-depth 1 to take the folders as classes")
        warn(f"{cause}; the folders are taken as classes, as --class-depth says")

    def note_splits(self, origin: str) -> None:
        if self.split_by != NO_SPLITS:
            note(f"the splits come from {origin}; --split-by {NO_SPLITS} ignores them")
