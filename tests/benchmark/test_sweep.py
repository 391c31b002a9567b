from streamseg.benchmark.sweep import list_cases, parse_sweep


def test_list_cases_returns_every_combination():
    assert list_cases(parse_sweep(["tta=off,on", "crf=on,dense"])) == [
        {"tta": tta, "crf": crf} for tta in (False, True) for crf in (True, "dense")
    ]
