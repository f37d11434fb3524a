"""What the service says, as users are told it. `tests/cluster` has a real one."""

import pytest
from botocore.exceptions import ClientError
from urllib3.exceptions import SSLError

from pipeline.errors import BucketError
from pipeline.store import bucket


def answering(monkeypatch, *errors):
    def action(client, name, key):
        if waiting:
            raise waiting.pop(0)
        return name, key

    waiting = list(errors)
    monkeypatch.setattr(bucket, "_client", lambda hasty: None)
    return bucket._request("s3://name/a/key", action)


def refusal(status, code):
    return ClientError(
        {"Error": {"Code": code, "Message": "SECRET"}, "ResponseMetadata": {"HTTPStatusCode": status}}, ""
    )


def test_trouble_that_may_pass_is_tried_again(monkeypatch):
    errors = (SSLError(), refusal(503, "SlowDown"), refusal(409, "ConditionalRequestConflict"))
    assert answering(monkeypatch, *errors) == ("name", "a/key")


@pytest.mark.parametrize(
    ("status", "code", "kind", "message"),
    [
        (501, "NotImplemented", BucketError, "conditional writes"),
        (403, "RequestTimeTooSkewed", BucketError, "clock"),
        (403, "InvalidObjectState", FileNotFoundError, "archived"),
        (400, "AuthorizationHeaderMalformed", BucketError, "answered 400"),
    ],
)
def test_other_trouble_is_named_at_once_in_our_own_words(monkeypatch, status, code, kind, message):
    with pytest.raises(kind, match=message) as caught:
        answering(monkeypatch, refusal(status, code))
    assert "SECRET" not in str(caught.value)
