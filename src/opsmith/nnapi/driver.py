"""The device, as the HAL defines one."""

import os
from collections.abc import Sequence
from enum import IntEnum

from opsmith.api.compiling import DEFAULT_BACKENDS, choose_backends, choose_threads
from opsmith.backends.interface import Backend
from opsmith.ir.errors import Error, located, warn
from opsmith.nnapi import caching, support
from opsmith.nnapi.buffers import Buffer, Role
from opsmith.nnapi.codes import Version
from opsmith.nnapi.model import Model
from opsmith.nnapi.prepared import PreparedModel
from opsmith.nnapi.programs import Options, Programs
from opsmith.nnapi.snapshots import snapshot
from opsmith.nnapi.status import DriverError, Status, check_deadline, failing_as, seconds
from opsmith.nnapi.validation import check_model


class Preference(IntEnum):
    """LOW_POWER runs on one thread, so that no other spins."""

    LOW_POWER = 0
    FAST_SINGLE_ANSWER = 1
    SUSTAINED_SPEED = 2


class Priority(IntEnum):
    """Executions never queue, so it changes nothing."""

    LOW = 0
    MEDIUM = 1
    HIGH = 2


class Driver:
    """A device that takes the models of one HAL version, such as "1.2". Each failure is a `DriverError`.

    With `float16`, the convolutions and matrix products of relaxed models are computed in float16.
    """

    def __init__(
        self,
        version: Version | str = Version.V1_3,
        *,
        backends: Sequence[str | Backend] = DEFAULT_BACKENDS,
        threads: int | None = None,
        float16: bool = False,
    ) -> None:
        versions = {str(it): it for it in Version}
        if str(version) not in versions:
            raise DriverError(f"there is no HAL version {version!r}; the versions are {', '.join(versions)}")
        self.version, self._float16 = versions[str(version)], float16
        with failing_as(Status.INVALID_ARGUMENT):
            self._threads = choose_threads(threads)
        with failing_as(Status.DEVICE_UNAVAILABLE):
            self._backends = choose_backends(backends)

    def capabilities(self) -> support.Capabilities:
        """How well the backends serve each operand type."""
        with failing_as(Status.GENERAL_FAILURE):
            return support.capabilities(self.version, self._backends)

    def supported_operations(self, model: Model) -> list[support.Support]:
        """An answer and a reason for each operation of the main subgraph."""
        with failing_as(Status.INVALID_ARGUMENT):
            check_model(model, self.version)
            return support.answers(snapshot(model), self._backends)

    def prepare(
        self,
        model: Model,
        *,
        preference: Preference = Preference.FAST_SINGLE_ANSWER,
        priority: Priority = Priority.MEDIUM,
        deadline: float | None = None,
        cache: str | os.PathLike[str] | None = None,
        token: bytes | None = None,
    ) -> PreparedModel:
        """Validate and compile a model. With a `cache` folder and a `token`, `prepare_from_cache` can do it again."""
        _check_member(priority, Priority)
        path = None if cache is None and token is None else caching.entry(cache, token)
        with failing_as(Status.INVALID_ARGUMENT):
            check_model(model, self.version)
        model = snapshot(model)
        if path is None:
            return self._prepare(model, None, preference, deadline)
        digest, content = caching.encode(model)
        prepared = self._prepare(model, digest, preference, deadline)
        try:
            caching.write(path, content)
        except Error as error:
            warn(f"the prepared model is not cached: {error}")
        return prepared

    def prepare_from_cache(
        self,
        cache: str | os.PathLike[str],
        token: bytes,
        *,
        preference: Preference = Preference.FAST_SINGLE_ANSWER,
        deadline: float | None = None,
    ) -> PreparedModel:
        """The model that was prepared with this token. If its file is missing or damaged, a GENERAL_FAILURE."""
        path = caching.entry(cache, token)
        with failing_as(Status.GENERAL_FAILURE):
            digest, model = caching.read(path)
            with located(str(path)):
                check_model(model, self.version)
        return self._prepare(model, digest, preference, deadline)

    def allocate(self, roles: Sequence[Role], dimensions: Sequence[int] = ()) -> Buffer:
        """A buffer that can serve as each of these inputs and outputs."""
        if not isinstance(roles, tuple | list):
            raise DriverError(f"expected a list of roles, but got {roles!r:.60}")
        return Buffer(roles, dimensions)

    def _prepare(
        self, model: Model, digest: str | None, preference: Preference, deadline: float | None
    ) -> PreparedModel:
        _check_member(preference, Preference)
        end, threads = seconds("deadline", deadline), 1 if preference == Preference.LOW_POWER else self._threads
        check_deadline(end, "before compiling began")
        with failing_as(Status.INVALID_ARGUMENT):
            programs = Programs(model, Options(self._backends, threads, self._float16, digest))
            if not programs.compile_ahead():
                support.check_known_operations(model, self._backends)
        check_deadline(end, "when compiling ended")
        return PreparedModel(programs, self.version)


def _check_member(value: int, kind: type[IntEnum]) -> None:
    if not isinstance(value, int) or value not in list(kind):
        names = ", ".join(member.name for member in kind)
        raise DriverError(f"the {kind.__name__.lower()} must be one of {names}, but is {value!r}")
