"""What an operator can set.

Each field but the secrets is a `SITEGATE_*` variable and an option of `sitegate serve`. Its
description is the option's help, and its title stands for the value there.
"""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from gateway.data_folder import DEFAULT_PATH, DataFolder
from gateway.site.contract import parse_base_url
from gateway.site.hosts import HOST_NAME, Hosts, in_ascii
from gateway.site.keys import KEY8, SLUG, Address
from gateway.site.preview_links import PreviewLinks
from signer import Signer
from signer.signing import MIN_SECRET_LENGTH


def _words(value: str | list[str]) -> list[str]:
    """Splits a repeated option, or one variable with commas or spaces."""
    text = value if isinstance(value, str) else " ".join(map(str, value))
    return text.replace(",", " ").split()


def _host_name(text: str) -> str:
    if not HOST_NAME.fullmatch(name := in_ascii(text)):
        raise ValueError(f"{text!r} is not a host name, such as sites.example.com")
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
Words = Annotated[list[str], NoDecode, BeforeValidator(_words)]
HostName = Annotated[str, AfterValidator(_host_name)]
Secret = Annotated[str, Field(min_length=MIN_SECRET_LENGTH)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SITEGATE_", env_ignore_empty=True, hide_input_in_errors=True, frozen=True
    )

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8787, ge=0, le=65_535, title="PORT", description="To listen on; 0 picks any.")
    data: Path = Field(DEFAULT_PATH, title="FOLDER", description="Holds the store and credentials.")
    workers: int = Field(1, ge=1, le=256, title="N", description="How many processes serve.")
    store: str | None = Field(
        None, title="URL", description="Keep the sites in s3://bucket/prefix."
    )
    public_url: Annotated[str, AfterValidator(parse_base_url)] | None = Field(
        None, title="URL", description="The address that visitors use, behind a reverse proxy."
    )
    site_domain: HostName = Field(
        "localhost", title="DOMAIN", description="Give each site a name of its own under this."
    )
    custom_host: Words = Field([], title="HOST=KEY8/SLUG", description="Serve a site at a host.")
    cache_mib: int = Field(256, ge=1, title="N", description="Each worker's cache, in MiB.")
    no_api: bool = Field(False, description="Leave out the publication API.")
    open_registration: bool = Field(False, description="Let anyone get a token for Markdown.")
    organization_id: str = Field(
        "default",
        min_length=1,
        max_length=200,
        title="ID",
        description="The API's `organizationId`.",
    )
    preview_seconds: int = Field(
        3600, ge=1, le=30 * 86_400, title="N", description="How long a version's link works."
    )
    on_demand_tls: bool = Field(
        False, description="Let each preview get a certificate. Its link then has a key."
    )
    trusted_proxy: Networks = Field(
        [], title="NETWORK", description="Believe X-Forwarded-For from it."
    )
    metrics_port: int | None = Field(
        None, ge=1, le=65_535, title="PORT", description="Serve Prometheus metrics on it."
    )
    metrics_host: str = Field("127.0.0.1", title="HOST", description="Where metrics are served.")
    access_log: str | None = Field(None, title="FILE", description="Log requests; - is stderr.")
    no_traffic: bool = Field(False, description="Do not count each site's visits.")
    # The site whose pages reload under `serve --watch`. It is no option.
    watched_slug: str | None = Field(None, repr=False)
    secret: Secret | None = Field(None, validation_alias="OBJECT_PROXY_SECRET", repr=False)
    previous_secret: Secret | None = Field(
        None, validation_alias="OBJECT_PROXY_SECRET_PREVIOUS", repr=False
    )

    @field_validator("custom_host")
    @classmethod
    def _leaves_the_gateway_its_name(cls, mappings: list[str], info: ValidationInfo) -> list[str]:
        if urlsplit(info.data.get("public_url") or "").hostname in _custom_hosts(mappings):
            raise ValueError("the host of --public-url is the gateway's, and cannot be a site's")
        return mappings

    def hosts(self) -> Hosts:
        return Hosts(self.site_domain, _custom_hosts(self.custom_host))

    def preview_links(self) -> PreviewLinks:
        return PreviewLinks(self.secrets(), self.hosts(), needs_keys=self.on_demand_tls)

    def secrets(self) -> list[str]:
        """Returns the secret that signs, and then any other that is still accepted."""
        secret = self.secret or DataFolder(self.data).ensure_secret()
        return [secret, *filter(None, [self.previous_secret])]

    def signer(self) -> Signer:
        return Signer(*self.secrets())
