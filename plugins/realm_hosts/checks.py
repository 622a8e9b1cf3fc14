"""The doctor's check of what `realm install` has left."""

from realm.ports import Examination, Finding
from realm_hosts import receipts


async def installs(examination: Examination) -> Finding:
    files = sorted((examination.state_folder / receipts.FOLDER).glob("*.json"))
    for file in files:
        receipts.read_receipt(file)
    if not files:
        return Finding("skip", "`realm install` has changed no agent's settings")
    return Finding("pass", "`realm uninstall` can take back each install")
