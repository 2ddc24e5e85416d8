"""Prints a measured figure beside its target."""


def report(
    name: str,
    measured: float,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    unit: str = "",
) -> None:
    """Prints one line, which says `met` or `MISSED` if there is a target."""
    verdict = ""
    if at_least is not None:
        verdict = f"  (at least {at_least:g}: {'met' if measured >= at_least else 'MISSED'})"
    if at_most is not None:
        verdict += f"  (at most {at_most:g}: {'met' if measured <= at_most else 'MISSED'})"
    figure = f"{measured:,.0f}" if abs(measured) >= 1000 else f"{measured:.4g}"
    print(f"{name}: {figure} {unit}".rstrip() + verdict, flush=True)
