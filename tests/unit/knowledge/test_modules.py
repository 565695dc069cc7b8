from accelenv.knowledge import modules


def test_the_longest_prefix_decides():
    assert modules.distributions_of("google.protobuf.text_format") == ("protobuf",)
    assert modules.distributions_of("mujoco.mjx") == ("mujoco-mjx",)
    assert modules.distributions_of("cv2")[0] == "opencv-python-headless"
    assert not modules.distributions_of("google")


def test_names_of_a_repositorys_own_code_lead_nowhere():
    assert not any(
        map(
            modules.distributions_of,
            ["utils", "src", "test", "models", "data", "config", "version", "core", "lib", "ldm"],
        )
    )


def test_no_module_has_two_homes():
    assert "openai/CLIP" in modules.advice_for("clip.model")
    assert not [each for each in modules.known_modules() if modules.advice_for(each) or modules.pythons_with(each)]


def test_the_standard_library_of_other_pythons():
    assert modules.pythons_with("distutils.core") == ("3.7", "3.11")
    assert modules.pythons_with("tomllib") == ("3.11", "3.14")
    assert modules.pythons_with("cPickle") is None
    assert modules.is_python_2_only("cPickle")
