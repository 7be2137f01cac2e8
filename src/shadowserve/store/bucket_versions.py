"""In a bucket with versioning, deleting a file only hides it. This deletes what is hidden."""

from collections.abc import Iterator, Sequence

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from shadowserve.store.bucket import Bucket

_CONFIG = Config(connect_timeout=3, read_timeout=30, retries={"max_attempts": 3}, s3={"addressing_style": "path"})


def delete_old_versions(bucket: Bucket, prefixes: Sequence[str]) -> Iterator[str]:
    """Delete every version but the current one, of the files whose names begin so. Yields why, if it cannot."""
    name, _, root = bucket.address.removeprefix("s3://").partition("/")
    try:
        client = botocore.session.get_session().create_client(
            "s3", bucket.settings["region"], endpoint_url=bucket.settings.get("endpoint"), config=_CONFIG
        )
        listing = client.get_paginator("list_object_versions")
        # Deleting the version that a page ends on could upset the listing, so that is finished first.
        old = [
            version
            for prefix in prefixes
            for page in listing.paginate(Bucket=name, Prefix=f"{root}/{prefix}".removeprefix("/"))
            for version in page.get("Versions", ())
            if not version["IsLatest"]
        ]
        for version in old:
            client.delete_object(Bucket=name, Key=version["Key"], VersionId=version["VersionId"])
    except (BotoCoreError, ClientError) as error:
        is_refused_listing = isinstance(error, ClientError) and error.operation_name == "ListObjectVersions"
        if not is_refused_listing or bucket.keeps_versions():
            yield (
                f"{bucket.address} may keep old versions of the files that held its rows, and they cannot be deleted "
                f"({error}). That needs s3:ListBucketVersions and s3:DeleteObjectVersion, and no object lock."
            )
