"""One result must not mix two versions of an image."""

from collections import defaultdict
from collections.abc import Iterator

from evoshard.errors import listing
from evoshard.progress import listener


class ImageDigests:
    """The environments in which trials were scored, each with the first folder that has it."""

    def __init__(self) -> None:
        self._images: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._local: dict[str, str] = {}

    def add(self, image: str | None, digest: str | None, folder: str) -> None:
        if digest:
            (self._images[image] if image else self._local).setdefault(digest, folder)

    def conflicts(self) -> Iterator[str]:
        for image, folders in self._images.items():
            if len(folders) > 1:
                told = "; ".join(f"{digest[:19]} in {folder}" for digest, folder in folders.items())
                yield f"image digest of {image} differs: {told}."

    def warn_if_local_differ(self) -> None:
        """No two machines are quite alike, so this is no reason to refuse."""
        if len(self._local) > 1:
            listener().notice(
                f"The trials of {listing(dict.fromkeys(self._local.values()))} were scored in "
                "different local environments: another Python, PATH or set of packages. That can "
                "change verdicts. For one environment everywhere, use --sandbox docker."
            )
