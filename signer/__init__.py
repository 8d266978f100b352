"""An API server uses a gateway's storage through these signed grants and clients."""

from signer.client import StorageClient, StoredObject, Written
from signer.copies import Copy
from signer.errors import BadIdentity, Code, OutcomeUnknown, Refusal, StorageError, Unavailable
from signer.grants import ABSENT, Condition, Grant
from signer.signing import Signer
from signer.sync_client import SyncStorageClient

__all__ = [
    "ABSENT",
    "BadIdentity",
    "Code",
    "Condition",
    "Copy",
    "Grant",
    "OutcomeUnknown",
    "Refusal",
    "Signer",
    "StorageClient",
    "StorageError",
    "StoredObject",
    "SyncStorageClient",
    "Unavailable",
    "Written",
]
