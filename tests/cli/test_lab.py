def test_a_missing_input_is_refused_before_anything_is_copied_or_served(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, error = cli("lab", "absent.log")
    assert (code, error.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert "absent.log" in error
