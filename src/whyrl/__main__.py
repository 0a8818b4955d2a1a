from whyrl._core.cli.main import main

main()
