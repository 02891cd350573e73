"""Face mappings from sources to shape keys and bones: their detection by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from .bone_names import get_name_side, normalize_name, split_name
from .face_families import FACE_FAMILIES, FaceFamily
from .face_sources import BILATERAL_SOURCES, SOURCE_REGIONS
from .rig import SIDES, Rig

_RIGIFY_BONES = {"Jaw": "jaw_master", "LeftEye": "eye.L", "RightEye": "eye.R"}
_BONE_FILLER_WORDS = {
    *("l", "r", "left", "right", "m", "c", "x", "j", "lower", "root", "face", "facial", "adj"),
    *("bone", "def", "jnt", "joint", "bind"),
}
# Daz's markers of a shape's type and resolution, and the number that Blender appends to a duplicate name.
_DECORATION_PATTERN = re.compile(r"facs_(bs|jnt|ctrl)_|_div\d$|\.\d{3}$")
_MIN_SINGLE_LETTER_COUNT = 3  # fewer shape keys with a vowel as their name are not lip shapes


@dataclass(frozen=True)
class ShapeBinding:
    """One term of a shape key's value. The terms of a shape key are summed."""

    shape_key: str  # or a custom property of the armature object
    source: str  # a key of `SOURCE_REGIONS`
    gain: float = 1.0
    mesh: str = ""  # the name of the only object that it applies to; empty for all


@dataclass(frozen=True)
class FaceMapping:
    """The shape keys and bones that facial animation drives on one character."""

    family: str = ""
    bindings: tuple[ShapeBinding, ...] = ()
    bones: Mapping[str, str] = field(default_factory=dict)  # by each of `FACE_BONE_ROLES` that is mapped
    gaze_scale: float = 1.0  # the eye bones' rotation as a fraction of the performer's
    use_rigify_controls: bool = False  # for the lips, eyelids and brows, in the regions that have no bindings

    @property
    def is_empty(self) -> bool:
        """Whether nothing is driven."""
        return not (self.bindings or self.bones or self.use_rigify_controls)


def get_source_group(source: str) -> str:
    """Return the part of the face that one naming convention drives as a whole: a region, or "gaze"."""
    return "gaze" if "Look" in source else SOURCE_REGIONS[source]


def detect_shape_mapping(
    names_by_mesh: Mapping[str, Sequence[str]], expressions: Mapping[str, Sequence[ShapeBinding]] | None = None
) -> FaceMapping:
    """Return a mapping, without bones, for the shape key names of each mesh.

    `expressions` has the shape keys of each VRM expression, whose `source` is ignored. They are used for the parts of
    the face in which no shape key's own name is recognized.
    """
    matches = {mesh: _match_names(names) for mesh, names in names_by_mesh.items()}
    mesh_bindings = {mesh: [binding for _, binding in pairs] for mesh, pairs in matches.items()}
    pairs = []
    for mesh, mesh_pairs in matches.items():
        for family, binding in mesh_pairs:
            is_shared = all(
                binding in mesh_bindings[other] for other, names in names_by_mesh.items() if binding.shape_key in names
            )
            pairs.append((family, binding if is_shared else replace(binding, mesh=mesh)))
    groups = {get_source_group(binding.source) for _, binding in pairs}
    bound_keys = {binding.shape_key for _, binding in pairs}
    for family, binding in _match_names(list(expressions or ())):
        if expressions and get_source_group(binding.source) not in groups:
            pairs += [
                (family, replace(term, source=binding.source, gain=term.gain * binding.gain))
                for term in expressions[binding.shape_key]
                if term.shape_key not in bound_keys
            ]
    if not pairs:
        return FaceMapping()
    families = [family for family, _ in pairs]
    main_family = max(families, key=families.count)
    bindings = tuple(dict.fromkeys(binding for _, binding in pairs))
    if all(binding.source != "mouthClose" for binding in bindings):
        bindings = tuple(replace(item, source="lipsOpen") if item.source == "jawOpen" else item for item in bindings)
    # VRoid and MMD characters keep their eyes when ARKit shapes are added to them.
    stylized_families = [
        family
        for family in FACE_FAMILIES
        if family.name in ("VRoid", "MMD") and any(_match_family(family, names) for names in names_by_mesh.values())
    ]
    return FaceMapping(main_family.name, bindings, gaze_scale=[*stylized_families, main_family][0].gaze_scale)


def find_face_bones(rig: Rig, head_name: str) -> dict[str, str]:
    """Return the names of the jaw and eye bones below the bone `head_name`, or of Rigify's controls, by role."""
    if has_rigify_face(rig):
        return {role: name for role, name in _RIGIFY_BONES.items() if name in rig.bone_indices}
    head = rig.bone_indices.get(head_name)
    chains = [chain for bone in range(len(rig.names)) if head in (chain := rig.get_ancestor_chain(bone))[:-1]]
    ignored_words = _BONE_FILLER_WORDS.union(split_name(head_name))
    bones: dict[str, str] = {}
    for name in (rig.names[chain[-1]] for chain in sorted(chains, key=len)):
        words = set(split_name(name)) - ignored_words
        side = get_name_side(name)
        if side and (words in ({"eye"}, {"eyeball"}) or re.fullmatch("[左右]目|目[lr]", normalize_name(name))):
            bones.setdefault(side + "Eye", name)
        elif not side and (words in ({"jaw"}, {"jawbone"}) or name in ("あご", "顎")):
            bones.setdefault("Jaw", name)
    return bones


def has_rigify_face(rig: Rig) -> bool:
    """Return whether `rig` has the controls of Rigify's original or upgraded face."""
    return {"jaw_master", "ORG-eye.L", "ORG-eye.R"} <= rig.bone_indices.keys()


def _match_names(names: Sequence[str]) -> list[tuple[FaceFamily, ShapeBinding]]:
    """Return, for each part of the face, the bindings of the family and prefix that cover most of its sources."""
    candidates = [(family, bindings) for family in FACE_FAMILIES for bindings in _match_family(family, names)]
    pairs = []
    for group in ("mouth", "eyes", "gaze", "brows") if candidates else ():
        scores = [
            (len({item.source for item in bindings if get_source_group(item.source) == group}), len(bindings))
            for _, bindings in candidates
        ]
        family, bindings = candidates[scores.index(max(scores))]
        pairs += [(family, binding) for binding in bindings if get_source_group(binding.source) == group]
    return pairs


def _match_family(family: FaceFamily, names: Sequence[str]) -> list[list[ShapeBinding]]:
    """Return the family's bindings for each prefix that precedes one of its names, shortest prefix first."""
    entries, spellings = _parse_table(family.table)
    names_by_prefix: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        for prefix, stem in _split_prefixes(name, family.allows_prefix):
            if stem in spellings:
                names_by_prefix[prefix].setdefault(stem, name)
    results = []
    for prefix in sorted(names_by_prefix, key=len):
        stems = names_by_prefix[prefix]
        letters = [stem for stem in stems if len(stem) == 1 and stem.isascii()]
        if len(letters) < _MIN_SINGLE_LETTER_COUNT:
            stems = {stem: name for stem, name in stems.items() if stem not in letters}
        matches: dict[str, list[ShapeBinding]] = {}
        for source, terms, gain in entries:
            if source not in matches and (found := [stems[stem] for stem in terms if stem in stems]):
                matches[source] = [ShapeBinding(name, source, gain) for name in found]
        for source in [source for source in BILATERAL_SOURCES if source in matches]:
            sided_sources = [source + side for side in SIDES]
            for redundant in [source] if matches.keys() >= set(sided_sources) else sided_sources:
                matches.pop(redundant, None)
        if matches:
            results.append([binding for bindings in matches.values() for binding in bindings])
    return results


@cache
def _split_prefixes(name: str, allows_prefix: bool) -> tuple[tuple[str, str], ...]:
    """Return each split of `name` at a word boundary: the prefix without its numbers, and the normalized remainder."""
    name = _DECORATION_PATTERN.sub("", unicodedata.normalize("NFKC", name))
    if not allows_prefix:  # except for a namespace
        return (("", _normalize_stem(name)), ("", _normalize_stem(re.split(r"\.|:|__", name)[-1])))
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]", name)]
    return tuple(
        ("".join(word for word in words[:index] if not word.isdigit()), "".join(words[index:]))
        for index in range(len(words))
    )


def _normalize_stem(name: str) -> str:
    return normalize_name(name) or name  # some MMD morphs are named by a symbol


@cache
def _parse_table(table: str) -> tuple[list[tuple[str, list[str], float]], Collection[str]]:
    """Return each alternative as its source, its normalized names and its gain; and the set of all those names."""

    def expand_sides(pattern: str, sides: Sequence[str]) -> Iterator[str]:
        for term in pattern.split("+"):
            yield from (_normalize_stem(term.replace("*", token)) for side in sides for token in (side, side[0]))

    entries = []
    for entry in table.split():
        source, alternatives = entry.split("=")
        for alternative in alternatives.split("|"):
            pattern, _, gain = alternative.partition(":")
            for sides in [(side,) for side in SIDES] if "*" in source else [SIDES]:
                stems = list(dict.fromkeys(expand_sides(pattern, sides)))
                entries.append((source.replace("*", sides[0]), stems, float(gain or 1)))
    return entries, {stem for _, stems, _ in entries for stem in stems}
