"""Tries 20 candidate solutions at once, each in a sandbox of its own, as an evaluation would."""

import asyncio
import tempfile
from pathlib import Path

import realm

CHECK = "from solution import answer; assert answer == 42"


async def evaluate(folder: Path, solution: str) -> bool:
    folder.mkdir()
    async with realm.connect_async(folder) as box:
        try:
            await box.write("solution.py", solution)
            result = await box.run(["python3", "-c", CHECK], timeout=30)
            return result.exit_code == 0
        finally:
            await box.down()


async def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        tries = (evaluate(Path(root, str(n)), f"answer = {n} % 4 * 21") for n in range(20))
        passed = await asyncio.gather(*tries)
    print(f"{sum(passed)} of {len(passed)} passed")


asyncio.run(main())
