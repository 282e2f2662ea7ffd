"""The sources of credentials that obstore does not read itself. The providers' own libraries do."""

import datetime
import json
import os
from pathlib import Path
from typing import Any

from grainspeech.base.errors import GrainspeechError, StorageError, import_extra

_READ_BY_OBSTORE = ("service_account", "authorized_user")
# obstore asks again five minutes before this is over, so after ten seconds. boto3 knows the real expiry, and renews.
_AMAZON_LIFETIME = datetime.timedelta(minutes=5, seconds=10)
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def _explained(provider: Any, source: str) -> Any:
    """A failure to get a token must not pass for a missing object, or for a passing fault."""

    def provide() -> Any:
        try:
            return provider()
        except Exception as error:  # each library has its own types
            raise StorageError(f"{source} gave no credentials: {error}") from None

    provide()
    return provide


def amazon_options() -> dict[str, Any]:
    """For a profile in `~/.aws`, which may stand for SSO or a role. Keys in the environment come first."""
    files = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
    has_file = any(os.path.isfile(os.path.expanduser(os.environ.get(name) or usual)) for name, usual in files.items())
    if os.environ.get("AWS_ACCESS_KEY_ID") or not (has_file or os.environ.get("AWS_PROFILE")):
        return {}
    source = f"The AWS profile {os.environ.get('AWS_PROFILE') or 'default'!r}"
    try:
        library = import_extra("obstore.auth.boto3", "cloud", "A profile in ~/.aws")
        provider = library.Boto3CredentialProvider(ttl=_AMAZON_LIFETIME)
    except GrainspeechError:
        raise
    except Exception as error:
        raise StorageError(f"{source} cannot be used: {error}") from None
    region = {} if os.environ.get("AWS_REGION") else provider.config
    return {"credential_provider": _explained(provider, source), **region}


def google_options() -> dict[str, Any]:
    """For workload identity federation and impersonation."""
    usual = Path("~/.config/gcloud/application_default_credentials.json").expanduser()
    path = Path(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or usual)
    try:
        if not path.is_file() or json.loads(path.read_bytes()).get("type") in _READ_BY_OBSTORE:
            return {}
        purpose = "This kind of Google credentials"
        # With scopes, loading would ask Google for a project, which is not needed.
        credentials = import_extra("google.auth", "cloud", purpose).load_credentials_from_file(str(path))[0]
        scoped = import_extra("google.auth.credentials", "cloud", purpose).with_scopes_if_required(
            credentials, [_GOOGLE_SCOPE]
        )
        provider = import_extra("obstore.auth.google", "cloud", purpose).GoogleCredentialProvider(scoped)
    except GrainspeechError:
        raise
    except Exception as error:
        raise StorageError(f"The credentials in {path} cannot be used: {error}") from None
    return {"credential_provider": _explained(provider, str(path))}
