"""The typed settings, and reading them from YAML."""

from groupica.config.reader import ConfigLike, dump_config, read_config
from groupica.config.schema import Config

__all__ = ["Config", "ConfigLike", "dump_config", "read_config"]
