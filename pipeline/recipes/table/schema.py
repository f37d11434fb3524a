"""Decides, from all files' probes, what each column is and how each file writes it."""

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from typing import Any

from pipeline.decoding import composed
from pipeline.errors import ConfigError, suggest
from pipeline.recipes.protocol import Failed
from pipeline.recipes.table.cells import READINGS
from pipeline.recipes.table.options import Named, TableOptions
from pipeline.recipes.table.probe import Tally, combine, magnitude
from pipeline.recipes.table.roles import assign_roles
from pipeline.recipes.table.rounding import rounding
from pipeline.recipes.tabular.rows import without_result
from pipeline.store.records import fold

Schema = dict[str, Any]
"""It holds no counts or ranges, since any change to it encodes every file again."""

Places = dict[str, tuple["Probe", str]]
"""The files that have a column: the probe of each, and its own spelling of the name."""

_PARSING = 0.95
_LEAST_INSTANT = 10_000  # In days, as spreadsheets count them, or any smaller unit.
_YEAR, _START_OF_2028 = 365 * 86400, 1_830_297_600
_SETTINGS = {"number": ("decimal", '"." or ","'), "date": ("date_order", "dmy or mdy")}


def match_names(names: list[str]) -> dict[str, str]:
    """Each name's identity across files. Names that differ only in case within one file stay apart."""
    folded = defaultdict(list)
    for name in names:
        folded[fold(name)].append(name)
    return {name: key if len(alike) == 1 else f"={name}" for key, alike in folded.items() for name in alike}


def spellings(schema: Schema, probe: Tally) -> dict[str, str]:
    """What a file calls each of the schema's columns, or "" where it lacks one."""
    own = {composed(key): name for name, key in match_names(list(probe["columns"])).items()}
    return {name: own.get(composed(column["key"]), "") for name, column in schema["columns"].items()}


def _parsed(tally: Tally, way: str) -> int:
    return int(tally["ways"].get(way, {}).get("parsed", 0))


def _best(tally: Tally, kind: str) -> str:
    return max(READINGS[kind], key=lambda way: _parsed(tally, way))


def parses_as(tally: Tally, kind: str) -> bool:
    return bool(_parsed(tally, kind) >= _PARSING * tally["filled"])


def _shown(tallies: list[Tally], kind: str) -> set[str]:
    """The readings that these columns of the kind prove."""
    best = ((tally, _best(tally, kind)) for tally in tallies)
    return {way for tally, way in best if way in tally["shows"] and _parsed(tally, way) >= _PARSING * tally["filled"]}


class Probe(dict[str, Any]):
    """A file's. What its columns show together is worked out once, and not for each of them."""

    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._known: dict[tuple[str, bool], set[str]] = {}

    def shown(self, kind: str, of_folders: bool) -> set[str]:
        if (key := (kind, of_folders)) not in self._known:
            beside = [each for each in self["columns"].values() if ("folder" in each) == of_folders]
            self._known[key] = _shown(beside, kind)
        return self._known[key]


def _own_way(probe: Probe, name: str, kind: str, options: TableOptions, as_usual: bool = True) -> str | None:
    """How a file writes a column, where the options, the file itself or else custom say. None where that is unclear."""
    tally = probe["columns"][name]
    if kind not in tally["unclear"]:
        return _best(tally, kind)
    if (chosen := getattr(options, _SETTINGS[kind][0])) in READINGS[kind]:
        return str(chosen)
    if shown := probe.shown(kind, "folder" in tally) | (tally["shows"].keys() & READINGS[kind]):
        return shown.pop() if len(shown) == 1 else None
    if not as_usual:
        return None
    if kind == "date":
        return "dmy" if "." in tally["unclear"][kind][:6] else None  # Hardly anybody puts the month first with dots.
    # Where commas part the cells, the decimal mark is a point. With tabs, that settles 1.234 but not 1,234.
    usual = probe["separator"] == "," or (probe["separator"] != ";" and "," not in tally["unclear"][kind])
    return "." if usual else None


def way_of(probe: Probe, name: str, column: Schema, options: TableOptions) -> str:
    return _own_way(probe, name, column["kind"], options) or str(column["way"])


def _column(name: str, files: Places, options: TableOptions, named: Named) -> tuple[Schema, Tally]:
    """A column's kind, and its values over all files."""
    tallies = [probe["columns"][own] for probe, own in files.values()]
    for file, tally in zip(files, tallies, strict=True):
        if "uncalculated" in tally and named.may_use(name):
            raise ConfigError(f"source: {file}: {without_result(tally['uncalculated'])}, or drop the column {name!r}.")
    needed = _PARSING * sum(tally["filled"] for tally in tallies)
    kind = next((kind for kind in READINGS if sum(_parsed(tally, kind) for tally in tallies) >= needed), "text")
    is_label = fold(name) == fold(options.label)
    is_code = named.is_code(name) or (is_label and options.task == "multiclass")
    if kind != "text" and not (kind == "number" and any(tally.get("zeros") for tally in tallies)):
        try:
            column: Schema = {"kind": kind, "way": _common_way(name, kind, files, needed, options, named)}
        except ConfigError:
            if not (is_code or _is_of_folders(files)):
                raise
        else:
            ways = (way_of(probe, own, column, options) for probe, own in files.values())
            values = reduce(combine, (tally["ways"].get(way, {}) for tally, way in zip(tallies, ways, strict=True)))
            # As numbers, the codes 1.1 and 1.10 would be one, and 5+ none.
            # But where some files hold them typed, and so without a spelling, only their values can match.
            is_mixed = len({"typed" in tally for tally in tallies if tally["filled"]}) > 1
            inexact = kind == "number" and ((values.get("fractions") and not is_mixed) or magnitude(values) >= 2**63)
            if is_code and kind == "date" and len({tally["marks"] for tally in tallies if "marks" in tally}) > 1:
                column["by_value"] = True
            if not is_code or not (inexact or values.get("parsed", 0) < sum(tally["filled"] for tally in tallies)):
                return column, values
    if named.may_use(name) and not (is_code or _is_of_folders(files)):
        _refuse_dates_as_numbers(name, files)
    texts = {
        str(value) for tally in tallies for value in tally.get("values") or tally["ways"].get(".", {}).get("values", ())
    }
    # Some files write a code as 00501, and others may have made 501 of it.
    lost_zeros = kind == "number" and len({bool(tally.get("zeros")) for tally in tallies if tally["filled"]}) > 1
    return {"kind": "text"} | ({"rounded": True} if lost_zeros else {}), {"values": sorted(texts)}


def _refuse_dates_as_numbers(name: str, files: Places) -> None:
    """As text, each date would be two categories, and a row no longer like its copy."""
    tallies = {file: tally for file, (probe, own) in files.items() if (tally := probe["columns"][own])["filled"]}
    dates, numbers = ([file for file in tallies if parses_as(tallies[file], kind)] for kind in ("date", "number"))
    are_instants = all(magnitude(tallies[file]["ways"].get(".", {})) >= _LEAST_INSTANT for file in numbers)
    if dates and numbers and are_instants and len(dates) + len(numbers) == len(tallies):
        raise ConfigError(
            f"source: {name!r} holds dates in {dates[0]} and numbers in {numbers[0]}. Write both as dates "
            '(for pandas\' JSON, date_format="iso"), or list the column in options.drop or options.categorical.'
        )


def _is_of_folders(files: Places) -> bool:
    return all("folder" in probe["columns"][own] for probe, own in files.values())


def _seems_year_first(tally: Tally) -> bool:
    """A wrong reading puts sorted dates out of order. Failing that, it scatters them over the years."""
    usual = _best(tally, "date")
    if _parsed(tally, "ymd") < max(_PARSING * _parsed(tally, usual), 1):
        return False
    disorder, other = (min(tally["turns"][way].values()) for way in (usual, "ymd"))
    if max(disorder, other) > 2 * min(disorder, other) + 1:
        return bool(other < disorder)
    span, other = (tally["ways"][way]["max"] - tally["ways"][way]["min"] for way in (usual, "ymd"))
    return bool(span > max(2 * other, 2 * _YEAR) and tally["ways"]["ymd"]["min"] < _START_OF_2028)  # Not months' ends.


def _common_way(name: str, kind: str, files: Places, needed: float, options: TableOptions, named: Named) -> str | None:
    """The reading for files that don't show their own. None where all do."""
    tallies = {file: probe["columns"][own] for file, (probe, own) in files.items()}
    if sum(_parsed(tally, _best(tally, kind)) for tally in tallies.values()) < needed:
        file = next(
            file for file, tally in tallies.items() if _parsed(tally, _best(tally, kind)) < _parsed(tally, kind)
        )
        raise ConfigError(
            f"source: in {file}, the {kind}s of {name!r} are written in two ways, as {_SETTINGS[kind][1]}. "
            "Correct the file, or list the column in options.categorical."
        )
    is_settled = options.date_order or named.is_dropped(name)
    if kind == "date" and not is_settled and _seems_year_first(reduce(combine, tallies.values())):
        raise ConfigError(
            f"options.date_order: the dates of {name!r} have years of two digits, which seem to come first. "
            "Set it to ymd if they do, and else to dmy or mdy."
        )
    for file in (file for file, (probe, own) in files.items() if not _own_way(probe, own, kind, options)):
        shown = _shown(list(tallies.values()), kind)
        if len(shown) == 1 and not tallies[file]["shows"].keys() & READINGS[kind]:
            return shown.pop()
        setting, choices = _SETTINGS[kind]
        raise ConfigError(
            f"options.{setting}: in {file}, {name!r} holds {tallies[file]['unclear'][kind]!r}, which can be read in "
            f"two ways, and the file doesn't settle which. Set it to {choices}."
        )
    return None


def merge_probes(probes: Mapping[str, Tally], options: TableOptions) -> Schema:
    places: dict[str, Places] = defaultdict(dict)
    for file, probe in zip(probes, map(Probe, probes.values()), strict=True):
        for name, key in match_names(list(probe["columns"])).items():
            places[key][file] = probe, name
    columns, values, named = {}, {}, Named(options)
    for key, files in places.items():
        name = next(iter(files.values()))[1]
        columns[name], values[name] = _column(name, files, options, named)
        size = magnitude(values[name])
        spread = values[name].get("max", 0) - values[name].get("min", 0)
        columns[name] |= {
            "key": key,
            "wide": bool(values[name].get("inexact") and (size >= 2**24 or size > 16 * spread)),
        }
        columns[name]["long"] = (
            columns[name]["kind"] == "number" and 2**53 <= size < 2**63 and not values[name]["fractions"]
        )
        columns[name] |= rounding(
            {file: probe["columns"][own] for file, (probe, own) in files.items()}, columns[name], values[name]
        )
        if _is_of_folders(files):
            columns[name]["folder"] = True
    tallies = [tally for probe in probes.values() for tally in probe["columns"].values() if "folder" not in tally]
    unusual = [kind for kind in _SETTINGS if READINGS[kind][1] in _shown(tallies, kind)]
    schema = assign_roles(columns, values, options)
    features = () if schema["id"] else schema["numeric"] + schema["categorical"]
    filled = {file for file, probe in probes.items() if any(each["filled"] for each in probe["columns"].values())}
    lacked = [name for name in features if not filled <= places[columns[name]["key"]].keys()]
    return schema | {name: found for name, found in (("unusual", unusual), ("lacked", lacked)) if found}


def unlabelled(schema: Schema, probe: Probe, options: TableOptions) -> Schema:
    """A version's schema, for a file of new rows. That needs all the features, and nothing else."""
    own = spellings(schema, probe)
    for name in (*schema["numeric"], *schema["categorical"]):
        column = schema["columns"][name]
        if not own[name]:
            raise Failed(f"no such column: it lacks the feature {name!r}. {suggest(name, probe['columns'])}")
        if cell := probe["columns"][own[name]].get("uncalculated"):
            raise Failed(without_result(cell))
        if (kind := column["kind"]) not in _SETTINGS:
            continue
        # Custom says nothing where the version's own files went against it.
        way = _own_way(probe, own[name], kind, options, kind not in schema.get("unusual", ())) or column["way"]
        if way != way_of(probe, own[name], column, options):
            setting, choices = _SETTINGS[kind]
            raise Failed(f"unclear cells: {name!r} can be read in two ways. Set the option {setting} to {choices}")
    return schema | {"label": "", "weight": "", "id": "", "timed": []}
