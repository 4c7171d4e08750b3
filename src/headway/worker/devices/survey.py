"""What the monitor says of NVIDIA's driver and its devices, one JSON line at a time."""

from msgspec import Struct
from msgspec.structs import replace

from headway.model.gpus import GpuSpec

NO_ANSWER = "the driver does not answer"


class Client(Struct, frozen=True):
    """A process that computes on a GPU. It has no `program` if it cannot be seen from here."""

    pid: int
    memory: int | None = None
    busy: float | None = None
    draws: bool = False
    """Whether it is a graphics client too."""
    program: str | None = None
    account: str = ""
    in_container: bool = False


class Device(Struct, frozen=True, tag=True):
    """One look at one GPU."""

    key: str
    """Its index in NVML, or the UUID of a MIG instance."""
    at: float = 0.0
    """When the look began, on the machine's steady clock. 0 if it is not over yet."""
    uuid: str = ""
    spec: GpuSpec = GpuSpec()
    fault: str | None = None
    """Why no task can use it."""
    is_forbidden: bool = False
    unwatched: str | None = None
    """Why its processes are not known."""
    busy: float | None = None
    memory: int | None = None
    clients: tuple[Client, ...] = ()

    @property
    def problem(self) -> str | None:
        """Why it cannot be offered: it has a fault, or has not even said which GPU it is."""
        if self.key.isdigit() and not self.uuid:
            return self.fault or self.unwatched
        return self.fault


class Driver(Struct, frozen=True, tag=True):
    """A monitor's first line: the keys of the devices that follow, or why there are none."""

    keys: tuple[str, ...] = ()
    error: str | None = None


class Survey:
    """The latest that is known of the driver and of each device."""

    def __init__(self, *lines: Driver | Device) -> None:
        self.error: str | None = NO_ANSWER
        self.devices: dict[str, Device] = {}
        self._uuids: dict[str, str] = {}
        """A GPU that is lost no longer says which it is."""
        for line in lines:
            self.update(line)

    def update(self, line: Driver | Device) -> None:
        if isinstance(line, Device):
            uuid = self._uuids[line.key] = line.uuid or self._uuids.get(line.key, "")
            self.devices[line.key] = replace(line, uuid=uuid)
        else:
            self.error = line.error
            self.devices = {
                key: self.devices.get(key) or Device(key, unwatched=NO_ANSWER) for key in line.keys
            }

    @property
    def gpus(self) -> list[Device]:
        """The devices that are no MIG instances, by index."""
        return [device for device in self.devices.values() if device.key.isdigit()]

    def find(self, id: str) -> Device | None:
        """The device with this index, UUID or beginning of a UUID."""
        if id.startswith("GPU-"):
            return next((gpu for gpu in self.gpus if gpu.uuid.startswith(id)), None)
        return self.devices.get(id)
