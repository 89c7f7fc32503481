"""Figures as people read them."""


def scaled(value: float, step: int, units: list[str]) -> str:
    power = 0
    while abs(value) >= step and power < len(units) - 1:
        value, power = value / step, power + 1
    digits = f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{digits} {units[power]}"


def duration(nanoseconds: float) -> str:
    return scaled(nanoseconds, 1000, ["ns", "µs", "ms", "s"])


def size(count: float) -> str:
    return scaled(count, 1024, ["B", "KiB", "MiB", "GiB"])


def rate(bytes_per_second: float) -> str:
    return scaled(bytes_per_second, 1000, ["B/s", "kB/s", "MB/s", "GB/s"])


def ratio(value: float, base: float) -> str:
    return f"{value / base:.2f}×" if base > 0 else "-"
