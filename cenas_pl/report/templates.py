"""The pages' templates, in which every value is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def escaping_environment() -> Environment:
    return Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
