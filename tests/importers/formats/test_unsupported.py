"""Files in formats that have no importer."""

import bz2
import gzip
import lzma

import pytest

from suffice import Explainer, SufficeError

OLD_BINARY = b"\0\0\0?" + bytes(132) + b"\x0a" + bytes(7) + b"reg:linear\x06" + bytes(7) + b"gbtree"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (OLD_BINARY, "XGBoost's old binary format"),
        (b"binf" + OLD_BINARY, "XGBoost's old binary format"),
        ("booster[0]:\n0:leaf=1\n", "dump as text"),
        ("0:[f0<1] yes=1,no=2,missing=1\n", "dump as text"),
        (gzip.compress(b"tree"), "gunzip"),
        (bz2.compress(b"tree"), "bunzip2"),
        (lzma.compress(b"tree"), "unxz"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ('<?xml version="1.0"?>\n<PMML/>', "PMML"),
        ({"definition": {"trained_model": {}}}, "inference format"),
        ({"learner": {"learner_model_param": {}, "learner_train_param": {}}}, "configuration"),
        ([{"name": "a", "class": "org.apache.solr.ltr.feature.SolrFeature"}], "feature definit"),
        ({"_source": {"type": "featureset", "featureset": {}}}, "not a known kind"),
        ({"model": "mine", "class": 1}, "not a known kind"),
        ('{"a": 1}\n{"a": 2}\n', "not a known kind"),
        ("## Notes\n\nText", "not a known kind"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_unsupported_file_is_named(save_model, content, message):
    with pytest.raises(SufficeError, match=message):
        Explainer(save_model(content))
