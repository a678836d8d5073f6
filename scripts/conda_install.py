"""Installs packages from conda-forge into a folder: conda_install.py FOLDER PACKAGE..."""

import asyncio
import sys
import tempfile
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def install_into(folder: Path, packages: list[str]) -> None:
    # Nothing is left in the user's own conda cache.
    with tempfile.TemporaryDirectory() as scratch:
        records = await solve(
            ["conda-forge"],
            packages,
            gateway=Gateway(cache_dir=Path(scratch, "index")),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(records, folder, cache_dir=Path(scratch, "packages"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_into(Path(sys.argv[1]), sys.argv[2:]))
