"""`python -m gramshard.cli`, which is what torchrun starts."""

from gramshard.cli.main import main

main()
