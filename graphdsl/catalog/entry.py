"""What the catalog knows of one Keras class or function."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Parameter:
    default: Any = None
    required: bool = False
    tensor: bool = False  # wiring can fill it
    many: bool = False  # it takes a list of tensors
    variadic: bool = False


@dataclass(frozen=True, slots=True)
class Entry:
    kind: str
    name: str
    parameters: dict[str, Parameter]  # the constructor's, or an op's own
    call: dict[str, Parameter] = field(default_factory=dict)  # of a layer or an application
    function: bool = False  # a name to pass on, such as `relu` or `mse`, rather than a class to construct
    canonical: str | None = None  # the usual name of an alias: `MaxPooling2D` for `MaxPool2D`, `SGD` for `sgd`
    plugin: bool = False
