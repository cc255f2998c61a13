"""A folder of sparse files with the real Kimi-K2.5's shards and tensors."""

import json

import pytest

from make_sparse_kimi import write_sparse_kimi


def test_inspect_gives_the_published_totals(synod, tmp_path):
    folder = tmp_path / "Kimi-K2.5"
    write_sparse_kimi(folder, compact=True)
    facts = json.loads(synod("inspect", folder, "--json", "--device", "cpu", "--ram", "64G").stdout)
    assert (facts["files"], facts["tensors"]) == (64, 208_550)
    assert facts["file_bytes"] == sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    assert round(facts["file_bytes"] / 1e9) == 595
    assert (facts["layers"], facts["experts"], facts["experts_used"]) == (61, 384, 8)
    assert facts["weights"] == pytest.approx(1_026_408e6, abs=2e6)
    assert facts["active_weights"] == pytest.approx(31_686e6, abs=2e6)

    plan = facts["plan"]
    assert plan["expert_bytes"] == 60 * 384 * 24_772_608
    assert plan["bytes_per_token"] == pytest.approx(32_984e6, abs=5e6)
    assert plan["cache_bytes_per_token"] == 70_272
    assert not plan["fits"]
