"""What the records show before any model is chosen, with a file for each finding.

`print(jaxsid.diagnose(data))` says it in words. The options of that call are those of
`jaxsid.diagnose.diagnosis.diagnose`, and its result is a `jaxsid.Diagnosis`.
"""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """`jaxsid.diagnose` names both this package and its function, so the package is callable."""

    @property
    def __wrapped__(self) -> Any:
        from jaxsid.diagnose.diagnosis import diagnose

        return diagnose

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.__wrapped__(*arguments, **options)


sys.modules[__name__].__class__ = _Callable
