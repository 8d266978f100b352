"""Which gateway a command talks to, and with what."""

from pydantic import Field

from gateway.cli.mistakes import CommandError
from gateway.data_folder import DataFolder
from gateway.settings import Environment, Origin
from gateway.site.contract import TOKEN_FORMAT
from signer import Signer

_DEFAULT_URL = "http://127.0.0.1:8787"


class ClientSettings(Environment):
    url: Origin | None = None
    token: str | None = Field(None, repr=False)

    def gateway_url(self) -> str:
        return self.url or DataFolder(self.data).read("url") or _DEFAULT_URL

    def bearer(self) -> str:
        token = self.token or self._own_folder("SITEGATE_TOKEN").read("token")
        if token is None:
            raise CommandError(f"set SITEGATE_TOKEN: {self.data} holds no token")
        if not TOKEN_FORMAT.fullmatch(token := token.strip()):
            raise CommandError("the token is malformed: one is wc_pub_ and 48 hex digits")
        return token

    def signer(self) -> Signer:
        return Signer(self.signing_secret())

    def signing_secret(self) -> str:
        secret = self.secret or self._own_folder("OBJECT_PROXY_SECRET").secret()
        if secret is None:
            raise CommandError(f"set OBJECT_PROXY_SECRET: {self.data} holds no secret")
        return secret

    def _own_folder(self, variable: str) -> DataFolder:
        """A folder's credentials go only to the URL that its server recorded there."""
        folder = DataFolder(self.data)
        if folder.read("url") != (url := self.gateway_url()):
            raise CommandError(f"set {variable}: {self.data} is not the data folder of {url}")
        return folder
