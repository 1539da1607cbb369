"""Which settings a run uses, which the user chose, and what that means for its identity."""

from dataclasses import asdict, field, make_dataclass

import pytest
import yaml

from cenas_pl.config import Config, Finetune
from cenas_pl.config.parser import make_config, parse_config
from cenas_pl.errors import UserError
from cenas_pl.plugins import bundled_systems
from cenas_pl.running.folder import claimed, identity, record_config


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("source.data has no effect", "photos --source.data cifar10"),
        ("trained already", "--source.model timm/x --source.epochs 3"),
        ("minutes is null", "--search_share 0.5"),
        ("distill.teacher is null", "--distill.teacher null --distill.views 9"),
        ("alphas is solved", "--expansion.candidate_epochs 1"),
        ("belongs to the system amoebanet", "--amoebanet.repeats 2"),
        ("belongs to the system cenas", "--config codeepneat --finetune.frozen 0.5"),
        ("reads no images", "--config backprop_neat --finetune.flip true"),
    ],
)
def test_a_setting_with_no_effect_is_refused(words, arguments):
    with pytest.raises(UserError, match=words):
        parse_config(arguments.split())


def test_switching_off_what_is_not_there_is_no_mistake():
    assert not parse_config(["--config=amoebanet", "--finetune.baseline=false"]).explicit


def test_an_option_can_switch_off_what_a_file_sets(tiny_config):
    config = make_config([tiny_config], {"source.model": "timm/x"})
    assert config.used()["source"] == {"model": "timm/x"}
    assert "source.epochs" not in config.explicit
    assert "source" not in make_config([tiny_config], {"system": "amoebanet"}).used()


def test_explicit_keys_are_the_users_own_and_survive_config_yaml(tmp_path):
    (tmp_path / "mine.yaml").write_text("__include__: photos\nfinetune: {flip: true}")
    config = make_config([tmp_path / "mine.yaml"], {"finetune": {"turn": 5}})
    assert config.explicit == ["finetune.flip", "finetune.turn"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config.used()))
    again = make_config([tmp_path / "config.yaml"], {"seed": 0})
    assert again == config and again.explicit == [*config.explicit, "seed"]


def test_a_config_that_lists_every_systems_keys_still_runs(tmp_path):
    """As the config.yaml of release 0.1 does."""
    config, every = parse_config(["photos", "--distill.teacher=null"]), {}
    for system in bundled_systems().values():
        every |= asdict(system.config_type())
    every |= asdict(config)
    del every["explicit"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(every))
    assert make_config([tmp_path / "config.yaml"]) == config


def test_a_key_of_a_later_release_changes_no_identity_until_it_is_set():
    section = make_dataclass("Later", [("new", int, 1)], bases=(Finetune,))
    later = make_dataclass(
        "LaterConfig", [("finetune", section, field(default_factory=section))], bases=(Config,)
    )
    assert identity(Config(seed=1)) == identity(later(seed=1))
    assert identity(later(seed=1, finetune=section(new=2))) != identity(later(seed=1))


def test_only_what_has_an_effect_is_part_of_the_identity():
    config, other = (parse_config(["photos", "--distill.teacher=null"]) for _ in range(2))
    other.distill.views, other.source.epochs = 5, 1
    other.explicit = [*config.explicit, "finetune.batch_size"]
    assert identity(other) == identity(config)
    other.explicit.append("finetune.flip")
    assert identity(other) != identity(config)


def test_config_yaml_has_what_the_run_changed_and_resumes_it(tmp_path):
    asked, used = (make_config([], {"out": tmp_path}) for _ in range(2))
    used.finetune.shift = 0.0
    with claimed(asked, "data") as folder:
        record_config(folder, used)
    recorded = make_config([tmp_path / "config.yaml"])
    assert recorded == used
    for config in (asked, recorded):
        with claimed(config, "data") as folder:
            assert folder == tmp_path
