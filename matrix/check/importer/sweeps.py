"""Import a rendered sweep: each point is drafted as a spec of its own, and these are joined.

An axis that moves only its own key becomes a list again. The others become variants.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from matrix.catalog.lookup import canonical_name
from matrix.check.importer.draft import Data
from matrix.check.infer.job import InferredJob
from matrix.check.infer.peers import group_by
from matrix.core.point import (
    TRAINING_KEYS,
    label,
    point_variable,
    variable_name,
)
from matrix.plan.spec.types import AUTO

RunPoint = tuple[tuple[str, tuple[str, ...]], ...]  # each swept key, and its values along a run
Flat = dict[tuple[str, ...], Any]  # a spec's values by their paths

_MERGED = ("training", "variables")
_HARDWARE = ("gpu", "gpus", "tags")  # a variant cannot change these


def split_points(jobs: Sequence[InferredJob]) -> dict[RunPoint, list[InferredJob]]:
    """Group generated jobs by their sweep point, apart from the batch and the learning rate.

    An earlier phase that several points share is in each of their groups.
    """
    if not any(job.command.point for job in jobs):
        return {(): list(jobs)}
    by_name = {job.name: job for job in jobs}
    needed = {name for job in jobs for name in job.description.needs}
    points: dict[RunPoint, dict[InferredJob, None]] = {}
    for last in (job for job in jobs if job.name not in needed):
        run = [last]
        while (before := by_name.get("".join(run[0].description.needs[:1]))) and before not in run:
            run.insert(0, before)
        pairs = dict.fromkeys(pair for job in run for pair in job.command.point.items())
        values = group_by(pairs, lambda pair: pair[0])
        point = tuple((key, tuple(value for _, value in some)) for key, some in values.items())
        points.setdefault(point, {}).update(dict.fromkeys(run))
    return {point: list(some) for point, some in points.items()}


def join_points(drafts: Mapping[RunPoint, tuple[Data, Sequence[InferredJob]]]) -> Data:
    """One spec that has the jobs of every point's draft."""
    first = next(iter(drafts.values()))[0]
    if list(drafts) == [()]:
        return first
    flats = {point: _flatten(*draft) for point, draft in drafts.items()}
    keys = dict.fromkeys(key for point in flats for key, _ in point)
    listed = [key for key in keys if _moves_only_itself(key, flats)]
    variants: dict[str, Flat] = {}
    picks: Data = {"exclude": [], "pinned": []}
    for rest, points in group_by(flats, lambda point: _without(point, listed)).items():
        name = "-".join(label(key, text) for key, texts in rest for text in texts) or "base"
        variants[name] = _with_lists([flats[point] for point in points], listed)
        variant = {"variant": name} if len(listed) < len(keys) else {}
        picks["exclude"] += ({**variant, **gap} for gap in _gaps(points, listed))
        for point in points:
            draft = drafts[point][0]
            here = variant | {key: texts[0] for key, texts in point if key in listed}
            picks["exclude"] += ({**entry, **here} for entry in draft.get("exclude", ()))
            picks["pinned"] += ({**entry, "sweep": here} for entry in draft.get("pinned", ()))
    shared = {
        path: value
        for flat in variants.values()
        for path, value in flat.items()
        if path[-1] in _HARDWARE or all(other.get(path) == value for other in variants.values())
    }
    spec = {key: first[key] for key in ("version", "name", "trainer")} | _nest(shared, flats)
    spec["phases"] = [{"name": name, **phase} for name, phase in spec["phases"].items()]
    if len(listed) < len(keys):
        spec["variants"] = {
            name: _nest({path: value for path, value in flat.items() if path not in shared}, {})
            for name, flat in variants.items()
        }
    return spec | {key: entries for key, entries in picks.items() if entries}


def _flatten(draft: Data, jobs: Sequence[InferredJob]) -> Flat:
    """A draft's values by path, with top-level keys moved into each phase for comparing."""
    flat: Flat = {}
    for name, node in draft["node_types"].items():
        flat |= _paths(("node_types", name), node)
    for phase in draft["phases"]:
        top = {key: draft[key] for key in _MERGED if key in draft}
        flat |= _paths(("phases", phase["name"]), top) | _paths(("phases", phase["name"]), phase)
        del flat["phases", phase["name"], "name"]
    for job in jobs:
        own = {k: v for k, v in job.command.point.items() if f"_from-{label(k, v)}" not in job.name}
        # A draft has only what a setting holds, and leaves out the trainer's usual values.
        for key in (key for key in TRAINING_KEYS if own.get(key, AUTO) != AUTO):
            flat["phases", job.phase, "training", key] = _typed(own[key])
        if model := job.description.variables.get(point_variable("model")):
            known = canonical_name("models", model.text)
            flat[("model",) if known else ("variables", model.name)] = model.text
    return flat


def _typed(text: str) -> object:
    return int(text) if text.isdecimal() else {"true": True, "false": False}.get(text, text)


def _paths(start: tuple[str, ...], scope: Data) -> Flat:
    flat: Flat = {(*start, key): value for key, value in scope.items() if key not in _MERGED}
    return flat | {(*start, k, name): v for k in _MERGED for name, v in scope.get(k, {}).items()}


def _without(point: RunPoint, keys: Sequence[str]) -> RunPoint:
    return tuple(pair for pair in point if pair[0] not in keys)


def _is_place_of(key: str, path: tuple[str, ...]) -> bool:
    if name := variable_name(key):
        return path[-2:] == ("variables", name)
    return path[-1] == key and ("training" in path) == (key in TRAINING_KEYS)


def _moves_only_itself(key: str, flats: Mapping[RunPoint, Flat]) -> bool:
    for points in group_by(flats, lambda point: _without(point, [key])).values():
        places = [{p: v for p, v in flats[each].items() if _is_place_of(key, p)} for each in points]
        others = [{p: v for p, v in flats[each].items() if p not in places[0]} for each in points]
        counts = {len({repr(place.get(path)) for place in places}) for path in places[0]}
        if (
            any(key not in dict(point) for point in points)
            or any(other != others[0] for other in others)
            or any(place.keys() != places[0].keys() for place in places)
            or not counts
            or counts - {1, len(points)}
        ):
            return False
    return True


def _with_lists(flats: Sequence[Flat], listed: Sequence[str]) -> Flat:
    joined = dict(flats[0])
    for key in listed:
        places = [path for path in joined if _is_place_of(key, path)]
        lists = {path: list({repr(f[path]): f[path] for f in flats}.values()) for path in places}
        longest = max(map(len, lists.values()))
        joined |= {path: values for path, values in lists.items() if len(values) == longest}
    return joined


def _gaps(points: Sequence[RunPoint], listed: Sequence[str]) -> Iterator[Data]:
    """The cells of the lists' grid that the file does not have."""
    cells = dict.fromkeys(tuple(dict(point)[key][0] for key in listed) for point in points)
    axes = [dict.fromkeys(values) for values in zip(*cells, strict=True)]
    for cell in product(*axes):
        if cell not in cells:
            yield dict(zip(listed, cell, strict=True))


def _nest(flat: Flat, scopes_of: Mapping[RunPoint, Flat]) -> Data:
    """Turn paths back into a spec with the node types and phases of `scopes_of`.

    What all phases have alike moves to the top level.
    """
    scopes = dict.fromkeys(path[:2] for each in scopes_of.values() for path in each)
    phases = [scope for scope in scopes if scope[0] == "phases"]
    nested: Data = {key: {} for key in ("model", *_MERGED)}
    for kind, name in (scope for scope in scopes if scope[0] in ("node_types", "phases")):
        nested.setdefault(kind, {})[name] = {}
    for path, value in flat.items():
        is_merged = path[0] == "phases" and len(path) == 4
        if is_merged and phases and all(flat.get(each + path[2:]) == value for each in phases):
            path = path[2:]
        place = nested
        for step in path[:-1]:
            place = place.setdefault(step, {})
        place[path[-1]] = value
    return {key: value for key, value in nested.items() if value}
