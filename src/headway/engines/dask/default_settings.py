"""Importing this makes Dask forget the settings of a user's own Dask, in this process.

Dask reads them from YAML files and from every `DASK_` variable. `distributed` acts on some while it
is imported, so this must come first. The environment stays as it is, for tasks and pilots.
"""

from headway.model.errors import UnavailableError

try:
    import dask.config
except (TypeError, ValueError) as error:
    cause = str(error).partition("\n")[0].removesuffix(", original error message:")
    raise UnavailableError(
        f"Dask cannot read your settings for it: {cause}. "
        "`python -c 'import dask'` shows the details. Fix that file or DASK_ variable."
    ) from None

dask.config.refresh(paths=[], env={})
