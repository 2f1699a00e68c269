"""Usage: conda_install.py FOLDER PACKAGE..."""

import asyncio
import sys

import rattler


async def install(folder: str, packages: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder)


asyncio.run(install(sys.argv[1], sys.argv[2:]))
