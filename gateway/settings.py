"""What an operator can set. Each field is also a `SITEGATE_*` environment variable."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from gateway.data_folder import DataFolder
from gateway.site.contract import parse_origin
from gateway.site.hosts import HOST_NAME, Hosts
from gateway.site.keys import KEY8, SLUG, Address
from signer import Signer
from signer.signing import MIN_SECRET_LENGTH


def _words(value: str | list[str]) -> list[str]:
    """A repeated option, or one variable with commas or spaces."""
    text = value if isinstance(value, str) else " ".join(map(str, value))
    return text.replace(",", " ").split()


def _host_name(text: str) -> str:
    if not HOST_NAME.fullmatch(name := text.lower().removesuffix(".")):
        raise ValueError(f"{text!r} is not a host name in ASCII, such as sites.example.com")
    return name


def _custom_hosts(mappings: list[str]) -> dict[str, Address]:
    hosts: dict[str, Address] = {}
    for mapping in mappings:
        if not (match := re.fullmatch(f"(.*)=({KEY8})/({SLUG})", mapping)):
            raise ValueError(f"{mapping!r} is not HOST=KEY8/SLUG")
        address = Address(match[2], match[3])
        if hosts.setdefault(_host_name(match[1]), address) != address:
            raise ValueError(f"{match[1]} is given to two sites")
    return hosts


Networks = Annotated[
    list[IPv4Network | IPv6Network],
    NoDecode,
    BeforeValidator(lambda value: list(map(ip_network, _words(value)))),
]
Origin = Annotated[str, AfterValidator(parse_origin)]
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
    organization_id: str = Field("default", min_length=1, max_length=200)
    preview_seconds: int = Field(3600, ge=1, le=30 * 86_400)
    trusted_proxy: Networks = []
    site_domain: Annotated[str, AfterValidator(_host_name)] = "localhost"
    custom_host: Annotated[list[str], NoDecode, BeforeValidator(_words)] = []
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = Field(None, ge=1, le=65_535)
    access_log: str | None = None

    @field_validator("custom_host")
    @classmethod
    def _leaves_the_gateway_its_name(cls, mappings: list[str], info: ValidationInfo) -> list[str]:
        if urlsplit(info.data.get("public_url") or "").hostname in _custom_hosts(mappings):
            raise ValueError("the host of --public-url is the gateway's, and cannot be a site's")
        return mappings

    def hosts(self) -> Hosts:
        return Hosts(self.site_domain, _custom_hosts(self.custom_host))

    def secrets(self) -> list[str]:
        """The first signs."""
        secret = self.secret or DataFolder(self.data).ensure_secret()
        return [secret, *filter(None, [self.previous_secret])]

    def signer(self) -> Signer:
        return Signer(*self.secrets())
