"""Hands the contents of settings.ini to setuptools."""

from configparser import ConfigParser

from setuptools import setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]

setup(
    version=settings["version"],
    install_requires=settings["requirements"].split(),
    extras_require={
        extra: settings[f"{extra}_requirements"].split()
        for extra in ("datasets", "hdf5", "onnx", "review", "dev")
    },
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "nbdev": ["vqa_cf=vqa_cf._modidx:d"],
    },
)
