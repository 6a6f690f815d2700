"""Print results as Markdown, and judge them against their targets."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forest._runtime.cpu import has_avx2, has_avx512, usable_cores


class Table:
    """Rows are printed as they come, because a whole run takes minutes."""

    def __init__(self, title: str, *columns: str) -> None:
        print(f"\n### {title}\n")
        self.add(*columns)
        self.add(*["---"] * len(columns))

    def add(self, *cells: object) -> None:
        print("|", " | ".join(map(show, cells)), "|", flush=True)


def show(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def at_least(ratio: float, target: float | None) -> str:
    return _judge(f"{ratio:.1f}x", target and f"{target:g}x", ratio >= (target or 0))


def at_most(value: float, target: float | None, unit: str) -> str:
    is_met = target is None or value <= target
    return _judge(show(value) + unit, target and f"{target:.3g}{unit}", is_met)


def _judge(figure: str, target: object, is_met: bool) -> str:
    if not target:
        return figure
    return (
        f"{figure} (target {target})" if is_met else f"{figure} (**misses** {target})"
    )


def print_notes(notes: Sequence[str]) -> None:
    print("", *(f"- {note}" for note in notes), sep="\n")


def describe_machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        details = Path("/proc/cpuinfo").read_text()
        processor = details.split("model name")[1].splitlines()[0].strip("\t :")
    kernels = "AVX-512" if has_avx512() else "AVX2" if has_avx2() else "portable"
    return (
        f"{processor}, {usable_cores()} cores, {kernels} kernels, "
        f"Python {platform.python_version()}"
    )
