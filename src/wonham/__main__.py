from wonham.cli import main

main()
