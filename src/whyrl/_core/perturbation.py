"""What is played in place of the agent's action at a blinded step: the choices of `--perturb`."""

import math
from dataclasses import dataclass

from whyrl._core.errors import InputError
from whyrl._core.records import EffectSettings

_FORMS = "random, repeat, noise, noise:SD such as noise:0.3, or noise:LOW,HIGH such as noise:-1,2"


@dataclass(frozen=True)
class Perturbation:
    kind: str = "random"  # Or "repeat", or "noise".
    # Of noise, in the action's units: a Gaussian's standard deviation, or the bounds of a uniform distribution.
    sizes: tuple[float, ...] = ()
    exclude_own: bool = False

    @classmethod
    def of(cls, settings: EffectSettings) -> "Perturbation":
        return cls.parse(settings.perturb, settings.exclude_own)

    @classmethod
    def parse(cls, text: str, exclude_own: bool = False) -> "Perturbation":
        kind, colon, listed = (part.strip() for part in str(text).lower().replace("−", "-").partition(":"))
        if kind in ("random", "repeat", "noise") and not colon:
            return cls(kind, (), exclude_own)
        try:
            sizes = tuple(map(float, listed.split(",")))
        except ValueError:
            sizes = ()
        if kind != "noise" or len(sizes) not in (1, 2) or not all(map(math.isfinite, sizes)):
            raise InputError(f"Unknown perturbation {text!r}. Give {_FORMS}.")
        if len(sizes) == 1 and sizes[0] <= 0:
            raise InputError(f"The standard deviation in {text!r} must be above 0. Write it like noise:0.3.")
        may_be_decimal_comma = listed.startswith("0,") and listed[2:].isdigit()
        if len(sizes) == 2 and (sizes[0] >= sizes[1] or may_be_decimal_comma):
            raise InputError(
                f"Two numbers are the bounds of uniform noise, the lower one first, and {text!r} is not clearly that. "
                "Write noise:-1,2 or noise:0.0,2 for bounds, or noise:0.3 for a standard deviation."
            )
        return cls("noise", sizes, exclude_own)

    def __str__(self) -> str:
        """As it is stored, so that two ways of typing one perturbation compare equal."""
        return f"{self.kind}:{','.join(map(repr, self.sizes))}" if self.sizes else self.kind


RANDOM = Perturbation()
