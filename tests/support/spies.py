"""Observation of calls to the code under test."""


def record_calls(monkeypatch, owner, name):
    """Wrap the method `name` of `owner`, and return a list that gains one entry per call."""
    calls, original = [], getattr(owner, name)

    def record_call(*args, **kwargs):
        calls.append(name)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, record_call)
    return calls
