"""Numbers and intervals as people read them."""


def number(value: float, sign: str = "") -> str:
    """Three significant digits, or the whole number."""
    if abs(value) >= 1000:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.6f}" if 1e-6 <= abs(value) < 1e-4 else f"{value + 0.0:{sign}.3g}"


def interval(gain: dict[str, float]) -> str:
    return f"{number(gain['estimate'], '+')} (95% interval {number(gain['low'], '+')} to {number(gain['high'], '+')})"
