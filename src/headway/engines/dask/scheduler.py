"""The Dask scheduler's process: `python -m headway.engines.dask.scheduler FOLDER ADDRESS`.

The process writes one line, which is `READY` or the reason why not. It ends when its standard input
does, so it never outlives its server, and the workers learn at once that they are on their own.
"""

import asyncio
import os
import resource
import sys

from headway.engines.dask import hooks
from headway.engines.dask.file_hub import FileHub
from headway.engines.dask.keys import Keys
from headway.engines.dask.lockdown import MutualTls
from headway.engines.dask.relay import Relay
from headway.engines.dask.tickets import TicketBook
from headway.model.home import READY, Home


async def main(folder: str, address: str) -> None:
    hooks.configure()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
    try:
        home = Home(folder)
        keys = Keys(home)
        hub = FileHub(home)
        own = keys.scheduler.certificate
        security = MutualTls(keys.scheduler, trusts=own, admits=own + keys.authority.certificate)
        scheduler = hooks.QuietScheduler(host=address, port=None, security=security)
        Relay(hub, TicketBook(home)).take_over(scheduler)
        await scheduler
    except Exception as error:
        print(error.__cause__ or error, flush=True)
    else:
        os.write(1, READY)
        rotation = asyncio.create_task(hub.files.rotate_deputies())
        await scheduler.finished()  # type: ignore[no-untyped-call]
        rotation.cancel()
    os._exit(1)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
