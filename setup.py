"""The top-level folders install as `gramshard.schemas`, `gramshard.trainer` and so on."""

from pathlib import Path

from setuptools import find_packages, setup

FOLDERS = [
    *("runtime", "storage", "schemas", "readers", "text"),
    *("inference", "trainer", "inspection", "pipelines", "serving", "integrations", "cli"),
]
PACKAGES = find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])
BERT = ["transformers>=5.3,<6"]
LIGHTNING = ["lightning>=2.6,<3"]
SKLEARN = ["scikit-learn>=1.6"]
DASK = ["dask[distributed]>=2024.4.2"]


def requirements(name):
    """Read a list that the small serving install shares: see docs/serving.md."""
    lines = (Path(__file__).parent / f"requirements/{name}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


setup(
    name="gramshard",
    version="0.7.0",
    description="From labelled text to a served classifier, with every row accounted for.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[f"gramshard.{package}" for package in PACKAGES],
    package_dir={f"gramshard.{folder}": folder for folder in FOLDERS},
    package_data={"": ["py.typed", "*.toml", "templates/*"]},
    install_requires=[
        *requirements("predict"),
        "apache-beam>=2.79,<3",
        "cloudpickle>=3,<4",
        "matplotlib>=3.8.4",
        "openpyxl>=3.1,<4",
        "tensorboard>=2.18",
        "torch>=2.9,<3",
    ],
    extras_require={
        "dev": [
            *("build", "import-linter", "mypy", "ruff", "types-openpyxl"),
            *("gcp-storage-emulator", "hypothesis", "playwright", "psutil", "pytest"),
            *("accelerate", "pytest-xdist", "torchdata", "webdataset", *BERT, *DASK, *LIGHTNING),
            *("datasets", "pandas", "polars", *SKLEARN, *requirements("serve")),
        ],
        "bert": BERT,
        "dask": DASK,
        "lightning": LIGHTNING,
        "serve": requirements("serve"),
        "sklearn": SKLEARN,
        "bench": [
            *("datasets", "fastapi", "fasttext==0.9.3", "scikit-learn", "webdataset"),
            *requirements("serve"),
        ],
    },
    entry_points={"console_scripts": ["gramshard = gramshard.cli.main:main"]},
)
