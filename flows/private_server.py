"""The process of a private Prefect server. It serves one command, and keeps no history.

Prefect's own temporary server spends most of its start on a hundred migrations and on registering
blocks. A database that is thrown away needs neither: its tables are made from the models in one
step. Being its own, it also cannot race another run for the database.
"""

import asyncio
import gc
import os
import shutil
import socket
import sys
import tempfile
import threading

_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
}


async def _serve(listening: socket.socket) -> None:
    # Collecting garbage among the imports takes a third of their time, and finds next to none.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from prefect.server.database.orm_models import Base
    from sqlalchemy.schema import CreateIndex, CreateTable

    engine = await provide_database_interface().engine()
    async with engine.begin() as connection:
        # Not `create_all`: the models declare some indexes twice.
        for table in Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in table.indexes:
                await connection.execute(CreateIndex(index, if_not_exists=True))
    app = create_app(ephemeral=True)
    gc.freeze()
    gc.enable()
    # Nobody reads the pipe from here on, and a full one would block the server.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    config = uvicorn.Config(app, log_level="critical", timeout_keep_alive=3600)
    await uvicorn.Server(config).serve([listening])


def main() -> None:
    home = tempfile.mkdtemp(prefix="evoshard-prefect-")

    def leave_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        shutil.rmtree(home, ignore_errors=True)
        os._exit(0)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    # Away from the user's prefect.toml and .env, which may name their own database.
    os.chdir(home)
    os.environ.update(_SETTINGS, PREFECT_HOME=home)
    try:
        asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
    finally:
        shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    main()
