from mwrjax.cli.main import main

main()
