"""What an operator can set. Each field is also a `SITEGATE_*` environment variable."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from gateway.data_folder import DataFolder
from signer import Signer
from signer.signing import MIN_SECRET_LENGTH


def _origin(url: str) -> str:
    parts = urlsplit(url)
    bare = f"{parts.scheme}://{parts.netloc}"
    if parts.scheme not in ("http", "https") or not parts.hostname or url.rstrip("/") != bare:
        raise ValueError("must be an origin, such as https://sites.example.com")
    return bare


def _networks(value: str | list[str]) -> list[IPv4Network | IPv6Network]:
    text = value if isinstance(value, str) else " ".join(map(str, value))
    return [ip_network(each) for each in text.replace(",", " ").split()]


Networks = Annotated[list[IPv4Network | IPv6Network], NoDecode, BeforeValidator(_networks)]
Origin = Annotated[str, AfterValidator(_origin)]
Secret = Annotated[str, Field(min_length=MIN_SECRET_LENGTH)]


class Environment(BaseSettings):
    """What the server and the commands that talk to it have in common."""

    model_config = SettingsConfigDict(
        env_prefix="SITEGATE_", env_ignore_empty=True, hide_input_in_errors=True, frozen=True
    )

    data: Path = Path(".sitegate")
    public_url: Origin | None = None
    secret: Secret | None = Field(None, validation_alias="OBJECT_PROXY_SECRET", repr=False)
    previous_secret: Secret | None = Field(
        None, validation_alias="OBJECT_PROXY_SECRET_PREVIOUS", repr=False
    )


class Settings(Environment):
    host: str = "127.0.0.1"
    port: int = Field(8787, ge=0, le=65_535)
    workers: int = Field(1, ge=1, le=256)
    store: str | None = None
    cache_mib: int = Field(256, ge=1)
    no_api: bool = False
    open_registration: bool = False
    trusted_proxy: Networks = []

    def secrets(self) -> list[str]:
        """The first signs."""
        secret = self.secret or DataFolder(self.data).ensure_secret()
        return [secret, *filter(None, [self.previous_secret])]

    def signer(self) -> Signer:
        return Signer(*self.secrets())
