from inr.cli import main

raise SystemExit(main())
