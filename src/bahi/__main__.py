from bahi.cli.main import main

main()
