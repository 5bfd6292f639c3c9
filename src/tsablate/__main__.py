"""The entry point of ``python -m tsablate``."""

from tsablate.cli.arguments import main

raise SystemExit(main())
