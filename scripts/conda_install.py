"""conda_install.py PREFIX SPEC...: installs packages from conda-forge, with no conda on the machine."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(prefix: Path, specs: list[str]) -> None:
    cache = prefix.with_name("conda-cache")
    records = await solve(
        ["conda-forge"], specs, gateway=Gateway(cache_dir=cache), virtual_packages=VirtualPackage.detect()
    )
    await install(records, prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads can crash the interpreter as it shuts down.
    os._exit(0)
