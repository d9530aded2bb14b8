from vdiag.cli import main

main()
