"""A folder of sparse files with the real Kimi-K2.5's shards and tensors."""

import json

import pytest

from make_sparse_kimi import write_sparse_kimi


def test_inspect_gives_the_published_totals_and_a_plan_for_24_gb(synod, tmp_path):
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

    flags = ["--vram", "24G", "--ram", "768G", "-c", 131072]
    plan = json.loads(synod("inspect", folder, "--json", *flags).stdout)["plan"]
    assert plan["fits"] and plan["dense_as_q8_0"] and plan["step_rows"] >= 8192
    [gpu] = plan["gpus"]
    assert {layer["attention"] for layer in plan["layers"]} == {gpu["name"]}
    assert gpu["page_bytes"] == 131072 * 70_272
    parts = ["reserve", "dense", "page", "vision", "workspace"]
    assert sum(gpu[f"{part}_bytes"] for part in parts) <= 24 << 30
    # The 11.9 GB of experts that a token reads take 74 ms at 160 GB/s.
    assert 9 < plan["predicted"]["decode"] < 13.5
