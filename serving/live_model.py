"""The model that a worker serves, which is replaced when its files change."""

import logging
import time
from pathlib import Path
from typing import NamedTuple, NoReturn

from gramshard.inference.classifier import BaseClassifier, Classifier, load_model
from gramshard.runtime.messages import printable
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.serving import metrics
from gramshard.serving.settings import ServeSettings
from gramshard.storage.files import checksum
from gramshard.storage.paths import as_path, stamp

_POLL_SECONDS, _REMOTE_POLL_SECONDS = 1, 5
_MOST_POLLS_BETWEEN_TRIES = 32
# They reach spaCy and each compiled loop, so that no request waits for an import or a compilation.
_WARM_UP_TEXTS = ["It's a (fine) film. Zqxjk!", "<b>Café</b> &amp; 1,5 км 東京", ""]
_logger = logging.getLogger(__name__)


class Loaded(NamedTuple):
    """A classifier, and a string that tells it from the others that its path has held."""

    classifier: BaseClassifier
    version: str
    is_quick: bool  # whether it runs without torch, and without any code of the user's


class LiveModel:
    """Holds the newest model that could be loaded, as `current`."""

    def __init__(self, settings: ServeSettings) -> None:
        self._settings = settings
        self._failed: str | None = None  # the version that last failed to load
        self._polls_since_failure = 0
        try:
            version = self._stored_version()
        except OSError:  # loading says what is missing
            version = ""
        self.current = self._load(version)

    def watch(self) -> NoReturn:
        is_local = isinstance(as_path(self._settings.model), Path)
        while True:
            time.sleep(_POLL_SECONDS if is_local else _REMOTE_POLL_SECONDS)
            self.refresh()

    def refresh(self) -> None:
        """Load the stored model if it has changed. Whatever goes wrong, the old one stays."""
        version, name = "", printable(self._settings.model)
        try:
            version = self._stored_version()
            if version == self.current.version:
                self._failed = None
            elif version != self._failed or self._is_time_to_retry():
                self.current, self._failed = self._load(version), None
                metrics.RELOADED.inc()
                _logger.info("Loaded version %s of %s.", version, name)
        except Exception as error:
            metrics.RELOAD_FAILED.inc()
            if version != self._failed:
                self._failed, self._polls_since_failure = version, 0
                message = "%s cannot be loaded, so version %s stays in use: %s"
                _logger.warning(message, name, self.current.version, printable(str(error)))

    def _is_time_to_retry(self) -> bool:
        """Back off exponentially. A copy may bring the manifest before the files that it lists."""
        self._polls_since_failure += 1
        polls = self._polls_since_failure
        return polls.bit_count() == 1 or polls % _MOST_POLLS_BETWEEN_TRIES == 0

    def _stored_version(self) -> str:
        path = as_path(self._settings.model)  # anew, since a path in object storage caches its size
        if path.is_file():
            return checksum(ascii((str(path.resolve()), path.stat().st_size, stamp(path))).encode())
        return checksum((path / ModelManifest.FILE_NAME).read_bytes())

    def _load(self, version: str) -> Loaded:
        settings = self._settings
        classifier = load_model(settings.model, settings.code, settings.device, settings.transform)
        classifier.check_threshold(settings.threshold)
        # The user's function sees only users' texts, since it might refuse ours.
        transform, classifier.transform = classifier.transform, None
        columns = len(classifier.columns.text) if classifier.columns else 1
        classifier.predict([[x] * columns if columns > 1 else x for x in _WARM_UP_TEXTS])
        classifier.transform = transform
        uses_torch = isinstance(classifier, Classifier) and classifier.manifest.needs_torch(
            settings.device
        )
        return Loaded(classifier, version, is_quick=not (uses_torch or transform))
