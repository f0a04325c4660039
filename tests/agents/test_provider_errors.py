import pytest

from evoshard.agents.provider_errors import classify


def error(message, **more):
    return {"error": {"message": message, **more}}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (None, "Connection reset by peer", "temporary"),
        (502, b"<html>Bad \xff gateway {", "temporary"),
        (529, error("Overloaded", type="overloaded_error"), "temporary"),
        (429, error("Rate limit reached. Add a payment method at /account/billing."), "temporary"),
        (429, error("You exceeded your current quota. Please retry in 30s."), "temporary"),
        (429, error("Quota exceeded for requests per minute."), "temporary"),
        (200, error("upstream went away"), "temporary"),
        (200, error("slow down", code=429), "temporary"),
        (429, error("Request too large on tokens per min (TPM): Limit 30000."), "too_large"),
        (400, error("prompt is too long: 210000 tokens > 200000 maximum"), "too_large"),
        (400, error("No.", code="context_length_exceeded"), "too_large"),
        (413, "", "too_large"),
        (400, error("An input item is not valid."), "rejected"),
        (403, error("Flagged by moderation."), "rejected"),
        (200, error("Bad input.", code="400"), "rejected"),
        (401, "", "fatal"),
        (404, error("model: nonsense"), "fatal"),
        (400, error("It does not exist.", code="model_not_found"), "fatal"),
        (400, error("You have reached your specified workspace API usage limits."), "fatal"),
        (429, error("You exceeded your current quota.", code="insufficient_quota"), "fatal"),
        (429, "You've hit your weekly limit", "fatal"),
        (200, error("Add funds.", code=402), "fatal"),
    ],
)
def test_replies_are_sorted_by_whether_waiting_cures_them(status, body, kind):
    assert classify(status, body).kind == kind


def test_the_providers_own_words_and_wait_are_kept():
    body = 'API Error: 429 {"error": {"message": "Slow\\ndown."}} (request 7)'
    assert classify(429, body, {"Retry-After": "2.5"}) == ("temporary", "Slow down", 2.5)
    assert classify(429, body, {"retry-after": "86400"}).kind == "fatal"
    assert classify(503, "", {"retry-after": "soon"}) == ("temporary", "HTTP status 503", None)
