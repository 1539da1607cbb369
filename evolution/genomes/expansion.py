"""The conceptual-expansion genome: a recipe over the frozen weights of a source network.

Layers are named by their place in the source. Channels that must change together form a group,
and a source's filters are numbered within their group, the most useful first.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from .recipe import RecipeGenes

Term = tuple[float, int]
"""An alpha, and the source filter that it scales."""


@dataclass(frozen=True, order=True)
class Filter:
    position: int
    slot: int
    """The source filter whose outgoing weights it has."""
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Filters:
    """One group. Unless edited, filter `p` is source filter `p`, starting over at the end."""

    width: int
    """0 marks a group that is not part of the network."""
    edits: tuple[Filter, ...] = ()

    def at(self, position: int, available: int) -> Filter:
        for edit in self.edits:
            if edit.position == position:
                return edit
        return Filter(position, position % available, ((1.0, position % available),))

    def edited(self, edit: Filter) -> "Filters":
        others = (other for other in self.edits if other.position != edit.position)
        return Filters(self.width, tuple(sorted((*others, edit))))

    def resized(self, width: int) -> "Filters":
        if width == self.width:
            return self
        return Filters(width, tuple(edit for edit in self.edits if edit.position < width))


@dataclass(frozen=True)
class Added:
    """A new convolution. Its source filters each pass one channel of its input through."""

    after: int
    kernel: int
    filters: Filters


@dataclass(frozen=True)
class Genome:
    source: str
    size: int
    """The side in pixels of the square with the input's area."""
    groups: tuple[Filters, ...]
    end: int
    """The layer whose pooled output the head reads."""
    removed: tuple[int, ...] = ()
    """Convolutions, residual branches and gates that are left out."""
    added: tuple[Added, ...] = ()
    """In the order in which they run."""
    head: Filters = Filters(0)
    """Each class as terms over the source's classes; empty where the head is solved."""
    grey: bool = False
    """Whether the input has one colour."""
    relu_until: int = 0
    """The layers before this one have ReLU for hard-swish or SiLU, which saves RAM."""
    small_kernels: bool = False
    """Whether padded kernels are cut down to 3x3."""
    restrided: tuple[int, ...] = ()
    """The layers that have a stride of 2 in place of 1, or of 1 in place of 2."""
    separable: tuple[int, ...] = ()
    """Plain convolutions that are split into a depthwise one and a 1x1."""
    recipe: RecipeGenes | None = None
    """How it is trained, where the search decides that."""

    @property
    def parts(self) -> tuple[Filters, ...]:
        """The groups, then the added layers' filters, then the head."""
        return (*self.groups, *(layer.filters for layer in self.added), self.head)

    def with_parts(self, changes: Mapping[int, Filters]) -> "Genome":
        *parts, head = (changes.get(index, part) for index, part in enumerate(self.parts))
        count = len(self.groups)
        added = (replace(a, filters=f) for a, f in zip(self.added, parts[count:], strict=True))
        return replace(self, groups=tuple(parts[:count]), added=tuple(added), head=head)

    def live_parts(self) -> Iterator[int]:
        return (index for index, part in enumerate(self.parts) if part.width)


@dataclass(frozen=True)
class Skeleton:
    """What the operators know of a source."""

    name: str
    sizes: tuple[int, ...]
    widths: tuple[int, ...]
    """Of each group."""
    places: tuple[int, ...]
    """The first layer of each group."""
    dense: frozenset[int]
    """The groups of dense layers."""
    removable: tuple[int, ...]
    sites: Mapping[int, int]
    """Layers that a new one may follow, with their groups."""
    ends: tuple[int, ...]
    classes: int
    restridable: tuple[int, ...] = ()
    splittable: tuple[int, ...] = ()
    """The convolutions that can be separable."""

    def whole(self, size: int) -> Genome:
        return Genome(self.name, size, tuple(map(Filters, self.widths)), self.ends[-1])

    def available(self, genome: Genome, part: int) -> int:
        """How many source filters one of `genome.parts` draws on."""
        added = (self.widths[self.sites[layer.after]] for layer in genome.added)
        return (*self.widths, *added, self.classes)[part]

    def place(self, genome: Genome, part: int) -> int:
        return (*self.places, *(layer.after for layer in genome.added), self.ends[-1] + 1)[part]
