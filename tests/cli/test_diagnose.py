import numpy as np

import jaxsid


def test_a_log_is_diagnosed_in_words_and_repairs_can_be_turned_off(cli):
    data = jaxsid.systems.example("dead-time")
    jaxsid.write_csv("log.csv", {"u": data.u, "y": np.where(np.arange(1000) == 400, -9999, data.y)})
    printed = cli("diagnose", "log.csv").out
    assert "row 400" in printed and "after about 30 samples" in printed
    assert "row 400" not in cli("diagnose", "log.csv", "--no-repair").out
    assert "absent.csv" in cli("diagnose", "absent.csv", status=2).err
