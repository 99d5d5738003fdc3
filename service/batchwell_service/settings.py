"""Settings, from flags or from BATCHWELL_* variables."""

import re
from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from batchwell._transport.addresses import is_loopback
from batchwell._transport.tokens import clean_token

DEFAULT_PORT = 8000
PUBLIC_ONLY_HINT = (
    "Without a token, a server that listens beyond loopback or is behind a proxy serves only the "
    "public built-in datasets. To serve your own, set BATCHWELL_TOKEN on the server and its "
    "clients."
)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="BATCHWELL_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Field(default_factory=lambda: user_data_path("batchwell", appauthor=False))
    offline: bool = False
    mirror: str | None = None
    token: SecretStr | None = None
    write_token: SecretStr | None = None

    host: str = "127.0.0.1"
    port: int = Field(default=DEFAULT_PORT, ge=0, le=65535)
    workers: int = Field(default=1, ge=1)
    max_streams: int = Field(default=1024, ge=1)
    max_upload_bytes: int = Field(default=16 << 30, ge=1)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    root_path: str = ""
    log_json: bool = False

    @field_validator("token", "write_token")
    @classmethod
    def _clean_token(cls, token: SecretStr | None) -> SecretStr | None:
        return SecretStr(clean_token(token.get_secret_value())) if token else None

    @field_validator("write_token")
    @classmethod
    def _check_tokens_differ(
        cls, write_token: SecretStr | None, info: ValidationInfo
    ) -> SecretStr | None:
        if write_token is not None and write_token == info.data.get("token"):
            raise ValueError("it must differ from BATCHWELL_TOKEN, or every reader could write")
        return write_token

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets BATCHWELL_PORT=tcp://... wherever a Service is named batchwell."""
        return DEFAULT_PORT if str(port).startswith("tcp://") else port

    @field_validator("root_path")
    @classmethod
    def _normalize_root_path(cls, path: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9._~/-]*", path):
            raise ValueError("expected a path such as /data")
        return f"/{path.strip('/')}".rstrip("/")

    @property
    def public_only(self) -> bool:
        """Whether every request is limited to the public built-ins."""
        is_exposed = not is_loopback(self.host) or bool(self.root_path)
        return is_exposed and self.token is None
