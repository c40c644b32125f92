"""How the entries of a repeatable flag, such as `--cost call=3 --cost visit=9`, become the value of its setting."""

from pnn_dist.errors import InputError


def listed(_: str, entries: list[str]) -> list[str]:
    return entries


def pairs(flag: str, entries: list[str], *, at_first: bool = False) -> dict[str, str]:
    """Read KEY=VALUE entries. They are cut at the last `=`, as an option's label may hold one, or else `at_first`."""
    found = {}
    for entry in entries:
        key, equals, value = entry.partition("=") if at_first else entry.rpartition("=")
        if not equals:
            raise InputError(f"{flag} takes NAME=VALUE, and {entry!r} has no '='.")
        if key in found:
            raise InputError(f"{flag} names {key!r} twice. Give it once.")
        found[key] = value
    return found


def lists(flag: str, entries: list[str]) -> dict[str, list[str]]:
    """Read `size=S,M,L` as {"size": ["S", "M", "L"]}."""
    found = pairs(flag, entries, at_first=True)
    return {name: [item.strip() for item in items.split(",")] for name, items in found.items()}


def factors(flag: str, entries: list[str]) -> dict[str, str]:
    """Read `pairs` in which a bare name has the factor 1."""
    return pairs(flag, [entry if "=" in entry else f"{entry}=1" for entry in entries])


def propensities(flag: str, entries: list[str]) -> str | dict[str, float | str]:
    """Read one bare column, or for each option a constant or a column."""
    if len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    found = pairs(flag, entries)
    return {key: float(value) if value.replace(".", "", 1).isdigit() else value for key, value in found.items()}


def missing_codes(_: str, entries: list[str]) -> dict[str, list[str]]:
    """Read `y=-9,-99` as {"y": ["-9", "-99"]}. Codes without a column go under `*`."""
    found: dict[str, list[str]] = {}
    for column, _, codes in (entry.rpartition("=") for entry in entries):
        found.setdefault(column or "*", []).extend(codes.split(","))
    return found
